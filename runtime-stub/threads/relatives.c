#include "threads/relatives.h"

#include "boundary/arena.h"
#include "boundary/locking.h"
#include "boundary/ocall.h"
#include "threads/lifecycle.h"

/* The latest come first. */
struct relatives {
    size_t count;
    struct relative {
        int id;
        enum kinship kinship;
    } list[];
};

/* One for all, since a vfork child enters itself in its parent's list. */
static struct lock lock;

static size_t count_of(const struct relatives *relatives) {
    return relatives ? relatives->count : 0;
}

static struct relative *find(struct relatives *relatives, int id) {
    for (size_t i = 0; i < count_of(relatives); i++)
        if (relatives->list[i].id == id)
            return &relatives->list[i];
    return NULL;
}

/* `first`, then the latest of `old`, and then room for more. */
static struct relatives *extend(const struct relatives *old, struct relative first, size_t room) {
    struct relatives *new = arena_require(sizeof *new + (1 + count_of(old) + room) * sizeof first);
    size_t kept[KINSHIP_COUNT] = {};
    for (size_t i = 0; i <= count_of(old); i++) {
        struct relative each = i ? old->list[i - 1] : first;
        if (first.kinship == ANCESTOR && each.kinship != ANCESTOR)
            each.kinship = COLLATERAL;
        if (each.kinship == CHILD || kept[each.kinship]++ < REMEMBERED_IDS)
            new->list[new->count++] = each;
    }
    return new;
}

enum kinship kinship_of(int id) {
    SCOPED_LOCK(&lock);
    const struct relative *found = find(current_process()->relatives, id);
    return found ? found->kinship : STRANGER;
}

uint64_t stage_taken_ids(void) {
    SCOPED_LOCK(&lock);
    const struct relatives *relatives = current_process()->relatives;
    uint64_t untrusted_list = staging_push(&(uint64_t){count_of(relatives)}, sizeof(uint64_t));
    for (size_t i = 0; i < count_of(relatives); i++)
        staging_push(&relatives->list[i].id, sizeof(int));
    return untrusted_list;
}

struct relatives *relatives_for_child(void) {
    const struct process *parent = current_process();
    struct thread_group *group = parent->threads;
    SCOPED_LOCK(&group->lock);
    lock_acquire(&lock);
    struct relatives *new =
        extend(parent->relatives, (struct relative){parent->pid, ANCESTOR}, group->count);
    lock_release(&lock);
    for (const struct thread *thread = group->first; thread; thread = thread->next)
        if (thread->tid && thread->tid != parent->pid)
            new->list[new->count++] = (struct relative){thread->tid, COLLATERAL};
    return new;
}

void note_child(struct process *parent, int id, enum kinship kinship, bool may_repeat) {
    bool is_parents = id == parent->pid || thread_with_id(parent, id);
    SCOPED_LOCK(&lock);
    struct relatives *old = parent->relatives;
    if (!may_repeat && (is_parents || find(old, id)))
        abort_enclave("the host gave a new process the id of one of its relatives");
    parent->relatives = extend(old, (struct relative){id, kinship}, 0);
    parent->has_had_child |= kinship >= CHILD;
    arena_free(old);
}

void note_child_reaped(int id) {
    SCOPED_LOCK(&lock);
    struct relative *found = find(current_process()->relatives, id);
    if (found && found->kinship >= CHILD)
        found->kinship = REAPED_CHILD;
}
