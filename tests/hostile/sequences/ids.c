/* User and group ids. The host decides whether a change succeeds, but not what it then means. */
#define _GNU_SOURCE
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sequence.h"

#define KEEP ((uint32_t)-1)

struct ids {
    uint32_t real, effective, saved;
};

static struct family {
    long get_real, get_effective, get_all, set_one, set_two, set_all;
    struct ids ids;
} families[] = {
    {SYS_getuid, SYS_geteuid, SYS_getresuid, SYS_setuid, SYS_setreuid, SYS_setresuid},
    {SYS_getgid, SYS_getegid, SYS_getresgid, SYS_setgid, SYS_setregid, SYS_setresgid},
};

static struct ids read_ids(const struct family *family) {
    struct ids ids = {KEEP, KEEP, KEEP};
    syscall(family->get_all, &ids.real, &ids.effective, &ids.saved);
    return ids;
}

static bool are_equal(struct ids one, struct ids other) {
    return !memcmp(&one, &other, sizeof one);
}

static void check_ids(const char *rule) {
    for (const struct family *each = families; each < families + COUNT_OF(families); each++)
        require(syscall(each->get_real) == each->ids.real &&
                    syscall(each->get_effective) == each->ids.effective &&
                    are_equal(read_ids(each), each->ids),
                rule);
}

void begin_ids(void) {
    for (struct family *each = families; each < families + COUNT_OF(families); each++)
        each->ids = read_ids(each);
}

static uint32_t random_id(struct ids now) {
    return ONE_OF(now.real, now.effective, now.saved, 0, 60001, 60002);
}

static uint32_t random_change(struct ids now) {
    return one_in(&dice, 2) ? KEEP : random_id(now);
}

static struct ids changed(struct ids old, struct ids asked) {
    return (struct ids){asked.real == KEEP ? old.real : asked.real,
                        asked.effective == KEEP ? old.effective : asked.effective,
                        asked.saved == KEEP ? old.saved : asked.saved};
}

/* Without the capability, which is the host's word, it can only go back to the real or saved id. */
static bool set_one(struct family *family) {
    struct ids old = family->ids;
    uint32_t id = random_id(old);
    if (syscall(family->set_one, id) < 0)
        return false;
    struct ids unprivileged = {old.real, id, old.saved};
    bool may_be_unprivileged = id == old.real || id == old.saved;
    family->ids = may_be_unprivileged && are_equal(read_ids(family), unprivileged)
                      ? unprivileged
                      : (struct ids){id, id, id};
    return true;
}

static bool set_two(struct family *family) {
    struct ids old = family->ids, asked = {random_change(old), random_change(old), KEEP};
    if (syscall(family->set_two, asked.real, asked.effective) < 0)
        return false;
    family->ids = changed(old, asked);
    if (asked.real != KEEP || (asked.effective != KEEP && asked.effective != old.real))
        family->ids.saved = family->ids.effective;
    return true;
}

static bool set_all(struct family *family) {
    struct ids old = family->ids;
    struct ids asked = {random_change(old), random_change(old), random_change(old)};
    if (syscall(family->set_all, asked.real, asked.effective, asked.saved) < 0)
        return false;
    family->ids = changed(old, asked);
    return true;
}

void change_ids(void) {
    bool (*const ways[])(struct family *) = {set_one, set_two, set_all};
    struct family *family = &families[roll(&dice, COUNT_OF(families))];
    bool has_succeeded = ways[roll(&dice, COUNT_OF(ways))](family);
    check_ids(has_succeeded ? "ids become what was asked for" : "ids do not change unasked");
}

void unshare_nothing(void) {
    unshare(0);
    check_ids("ids do not change unasked");
}
