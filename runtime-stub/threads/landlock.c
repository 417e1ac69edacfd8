/* Landlock. The host's kernel applies the rules to the host's files, ports and signals. It never
 * sees an open of a file that is served inside, nor an exec within the image. So the rules on paths
 * are kept here too, for landlock_allows. */
#include "boundary/arena.h"
#include "files/place.h"
#include "marshal/program_memory.h"
#include "policy/policy.h"
#include "threads/lifecycle.h"

/* A ruleset that another process made is unknown here, and so allows nothing. */
static struct landlock *copy_rules(const struct file *ruleset, size_t more) {
    const struct landlock *old = ruleset->landlock ?: &(struct landlock){.handled = UINT64_MAX};
    return memcpy(arena_require(sizeof *old + old->size + more), old, sizeof *old + old->size);
}

static long add_rule(struct file *ruleset, uint64_t address, long result) {
    struct landlock_path_beneath_attr rule;
    SCOPED_FILE(parent) =
        copy_from_program(&rule, address, sizeof rule) ? NULL : descriptor_file(rule.parent_fd);
    /* The kernel takes no rule on a placeholder, but has checked all else by then. */
    if (!parent || (result && !(result == -EBADFD && parent->operations && ruleset->landlock)))
        return result;
    size_t length = parent->path[1] ? strlen(parent->path) : 0;
    struct landlock *new = copy_rules(ruleset, length + 2);
    new->rules[new->size] = (char)rule.allowed_access;
    memcpy(new->rules + new->size + 1, parent->path, length);
    new->size += length + 2;
    arena_free(ruleset->landlock);
    ruleset->landlock = new;
    return 0;
}

static void enforce(struct landlock *layer, bool on_all_threads) {
    layer->outer = current_thread()->landlock;
    SCOPED_LOCK(&current_process()->threads->lock);
    for (struct thread *each = current_process()->threads->first; each; each = each->next)
        if (on_all_threads || each == current_thread())
            each->landlock = layer;
}

/* All three calls. Under `locked`, a program must not count on rules that the host need not keep.
 * On stored files, the rules would bind the runtime's own opens and renames. */
SYSCALL_HANDLER(landlock_create_ruleset) {
    if (policy_has(POLICY_LOCKED) || policy()->learning_log || current_files()->has_stored_files)
        return refuse_syscall(number, EOPNOTSUPP);
    long result = forward_syscall(number, arguments);
    bool creates = number == __NR_landlock_create_ruleset && arguments[0];
    SCOPED_FILE(ruleset) = descriptor_identity(creates ? (int)result : (int)arguments[0]);
    if (!ruleset)
        return result;
    SCOPED_LOCK(&ruleset->lock);
    if (creates) {
        ruleset->landlock = copy_rules(ruleset, 0);
        copy_from_program(&ruleset->landlock->handled, arguments[0], sizeof(uint64_t));
    }
    if (number == __NR_landlock_restrict_self && !result)
        enforce(copy_rules(ruleset, 0), arguments[1] & LANDLOCK_RESTRICT_SELF_TSYNC);
    bool adds = number == __NR_landlock_add_rule && (int)arguments[1] == LANDLOCK_RULE_PATH_BENEATH;
    return adds ? add_rule(ruleset, arguments[2], result) : result;
}
