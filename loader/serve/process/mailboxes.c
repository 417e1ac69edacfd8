/* The family shares one memory file, with a mailbox for each process. A process owns mailbox N by a
 * record lock on byte N, which the kernel drops when it ends or leaves the enclave by exec. Nobody
 * waits for another here, since any process can be stopped or killed at any point. */
#include "serve/process/mailboxes.h"

#include <asm/signal.h>
#include <linux/fcntl.h>

#include "serve/process/family_memory.h"

#define MAILBOX_COUNT 4096
/* Of a standard signal the kernel keeps one. A few notes more, from each sender, cover those on
 * their way. */
#define MERGING_NOTES_OF_ONE 3
#define MERGING_NOTES_OF_ALL 512
#define PLACES_FOR_ANY_NOTE (MERGING_NOTES_OF_ALL + 1024)
/* The rest are kept for standard signals, which cannot be refused. */
#define NOTE_COUNT (PLACES_FOR_ANY_NOTE + 256)

enum { FREE, BUSY }; /* any other state is the ticket of a note that is there */
#define FIRST_TICKET 2
#define UNPOSTED (1ULL << 63)

struct mailbox {
    uint64_t states[NOTE_COUNT];
    int senders[NOTE_COUNT];
    struct signal_note notes[NOTE_COUNT];
};

static struct mailboxes {
    uint64_t tickets_given;
    uint64_t lanes[TICKET_LANES]; /* the latest ticket of each, and whether it is UNPOSTED */
    uint32_t mailbox_count;       /* as many as the file has room for */
    uint32_t mailbox_end, next_to_try;
    struct {
        int pid;           /* as its owner sees it; only a hint */
        uint32_t note_end; /* no place from here on has been used */
        bool has_executed; /* in place, which the kernel does not see */
    } owners[MAILBOX_COUNT];
    struct mailbox all[MAILBOX_COUNT];
} *family; /* NULL if it could not be made; signals then go without notes */

bool mailboxes_map(void) {
    family = family_memory_map(HIDDEN_FAMILY, sizeof *family);
    return family;
}

void mailboxes_create(void) {
    const size_t header = offsetof(struct mailboxes, all);
    size_t size = family_memory_create(HIDDEN_FAMILY, header, sizeof *family);
    if (mailboxes_map()) {
        family->mailbox_count = (size - header) / sizeof *family->all;
    }
}

static long lock_mailbox(int command, uint32_t index, struct flock *lock) {
    *lock = (struct flock){.l_type = F_WRLCK, .l_start = index, .l_len = 1};
    return hidden_call(__NR_fcntl, HIDDEN_FAMILY, command, (uint64_t)lock, 0);
}

static bool try_to_claim(struct host_process *process, uint32_t index) {
    if (lock_mailbox(F_SETLK, index, &(struct flock){}) < 0) {
        return false;
    }
    memset(family->all[index].states, FREE, family->owners[index].note_end * sizeof(uint64_t));
    family->owners[index].pid = process->pid;
    family->owners[index].has_executed = false;
    __atomic_fetch_max(&family->mailbox_end, index + 1, __ATOMIC_SEQ_CST);
    process->mailbox = index + 1;
    return true;
}

/* Tries a few used ones in turn before a fresh one, so that a fork's cost does not grow with the
 * family, nor the memory with the number of forks. */
void mailbox_claim(struct host_process *process) {
    enum { USED_ONES_TO_TRY = 8 };
    uint32_t end = family ? family->mailbox_end : 0;
    for (uint32_t i = 0; i < MIN(end, USED_ONES_TO_TRY); i++) {
        if (try_to_claim(process,
                         __atomic_fetch_add(&family->next_to_try, 1, __ATOMIC_RELAXED) % end)) {
            return;
        }
    }
    for (uint32_t i = 0; family && i < family->mailbox_count; i++) {
        if (try_to_claim(process, (end + i) % family->mailbox_count)) {
            return;
        }
    }
}

void mailbox_keep(const struct host_process *process) {
    if (process->mailbox) {
        lock_mailbox(F_SETLK, process->mailbox - 1, &(struct flock){});
    }
}

/* Its id as this process sees it, or 0. */
static int owner_of(uint32_t index) {
    struct flock lock;
    if (index + 1 == current_process()->mailbox) {
        return current_process()->pid;
    }
    return lock_mailbox(F_GETLK, index, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

bool family_has_process(int pid) {
    for (uint32_t index = 0; family && index < family->mailbox_end; index++) {
        if (owner_of(index) == pid) {
            return true;
        }
    }
    return false;
}

void family_note_exec(const struct host_process *process) {
    if (process->mailbox) {
        family->owners[process->mailbox - 1].has_executed = true;
    }
}

bool family_saw_exec_by(int pid) {
    for (uint32_t index = 0; family && index < family->mailbox_end; index++) {
        if (family->owners[index].has_executed && family->owners[index].pid == pid &&
            owner_of(index) == pid) {
            return true;
        }
    }
    return false;
}

/* A sender can be held up for any time between its ticket and its post, so nobody else gets its
 * lane meanwhile. One that is killed there leaves the lane closed, until all are. */
long note_ticket(void) {
    for (uint32_t tries = 0; family; tries++) {
        uint64_t ticket =
            FIRST_TICKET + __atomic_fetch_add(&family->tickets_given, 1, __ATOMIC_SEQ_CST);
        uint64_t *lane = &family->lanes[ticket % TICKET_LANES];
        uint64_t latest = __atomic_load_n(lane, __ATOMIC_SEQ_CST);
        if ((tries < TICKET_LANES ? latest : latest & ~UNPOSTED) < ticket &&
            __atomic_compare_exchange_n(lane, &latest, ticket | UNPOSTED, false, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST)) {
            return (long)ticket;
        }
    }
    return FIRST_TICKET;
}

static uint64_t state_of(struct mailbox *mailbox, uint32_t place) {
    return __atomic_load_n(&mailbox->states[place], __ATOMIC_SEQ_CST);
}

static bool change_state(struct mailbox *mailbox, uint32_t place, uint64_t from, uint64_t to) {
    return __atomic_compare_exchange_n(&mailbox->states[place], &from, to, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
}

/* A process that ignores a signal never takes its notes, so they must not pile up. If there are
 * `limit` like this one from `sender`, or with 0 of standard signals in all, this drops the latest
 * that is like it. */
static void drop_merged_note(uint32_t index, const struct signal_note *note, int sender,
                             uint32_t limit) {
    struct mailbox *mailbox = &family->all[index];
    uint32_t count = 0;
    uint32_t latest_place = 0;
    uint64_t latest = 0;
    for (uint32_t place = 0; place < family->owners[index].note_end; place++) {
        uint64_t state = state_of(mailbox, place);
        const struct signal_note *other = &mailbox->notes[place];
        bool is_alike = state > BUSY && other->signal == note->signal && other->tid == note->tid &&
                        (!sender || mailbox->senders[place] == sender);
        count += sender ? is_alike : state > BUSY && other->signal < SIGRTMIN;
        if (is_alike) {
            latest_place = state > latest ? place : latest_place;
            latest = MAX(latest, state);
        }
    }
    if (count >= limit && latest) {
        change_state(mailbox, latest_place, latest, FREE);
    }
}

static bool put_note(uint32_t index, const struct signal_note *note) {
    struct mailbox *mailbox = &family->all[index];
    bool is_standard = note->signal < SIGRTMIN;
    if (is_standard) {
        drop_merged_note(index, note, current_process()->pid, MERGING_NOTES_OF_ONE);
        drop_merged_note(index, note, 0, MERGING_NOTES_OF_ALL);
    }
    for (uint32_t place = 0; place < (is_standard ? NOTE_COUNT : PLACES_FOR_ANY_NOTE); place++) {
        if (state_of(mailbox, place) == FREE && change_state(mailbox, place, FREE, BUSY)) {
            __atomic_fetch_max(&family->owners[index].note_end, place + 1, __ATOMIC_SEQ_CST);
            mailbox->notes[place] = *note;
            mailbox->senders[place] = current_process()->pid;
            if (note->target > 0) {
                current_thread()->posted_note =
                    (struct posted_note){&mailbox->states[place], note->ticket};
            }
            return change_state(mailbox, place, BUSY, note->ticket);
        }
    }
    return false;
}

static bool may_signal(int pid, const struct signal_note *note) {
    return note->signal == SIGCONT || host_syscall(__NR_kill, pid, 0) == 0;
}

static long post_to_process(const struct signal_note *note) {
    /* The hint fails for a stranger, and for a process in another pid namespace. */
    for (int uses_hint = 1; uses_hint >= 0; uses_hint--) {
        for (uint32_t index = 0; index < family->mailbox_end; index++) {
            if ((!uses_hint || family->owners[index].pid == note->target) &&
                owner_of(index) == note->target) {
                return !may_signal((int)note->target, note) ? 0
                       : put_note(index, note)              ? 1
                                                            : -EAGAIN;
            }
        }
    }
    return 0;
}

static long post_to_group(const struct signal_note *note) {
    enum { EVERY_OTHER_PROCESS = -1 };
    long group = note->target ? -note->target : host_syscall(__NR_getpgid, 0);
    long count = 0;
    for (uint32_t index = 0; index < family->mailbox_end; index++) {
        int pid = owner_of(index);
        bool is_meant = note->target == EVERY_OTHER_PROCESS
                            ? pid > 1 && pid != current_process()->pid
                            : pid > 0 && host_syscall(__NR_getpgid, pid) == group;
        count += is_meant && may_signal(pid, note) && put_note(index, note);
    }
    return count;
}

long note_post(const struct signal_note *note) {
    if (!family) {
        return 0;
    }
    long result = note->target > 0 ? post_to_process(note) : post_to_group(note);
    __atomic_compare_exchange_n(&family->lanes[note->ticket % TICKET_LANES],
                                &(uint64_t){note->ticket | UNPOSTED}, note->ticket, false,
                                __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    return result;
}

void note_settle(struct host_thread *thread, long result) {
    struct posted_note *posted = &thread->posted_note;
    if (posted->state && result < 0) {
        __atomic_compare_exchange_n(posted->state, &posted->ticket, FREE, false, __ATOMIC_SEQ_CST,
                                    __ATOMIC_SEQ_CST);
    }
    posted->state = NULL;
}

/* Returns how many notes there are, up to the ticket `last`. */
static long find_earliest(uint32_t index, uint64_t last, uint32_t *earliest_place,
                          uint64_t *earliest) {
    long count = 0;
    *earliest = UINT64_MAX;
    for (uint32_t place = 0; place < family->owners[index].note_end; place++) {
        uint64_t state = state_of(&family->all[index], place);
        bool counts = state > BUSY && state <= last;
        count += counts;
        if (counts && state < *earliest) {
            *earliest = state;
            *earliest_place = place;
        }
    }
    return count;
}

static long take_earliest(uint32_t index, uint64_t last, struct signal_note *note) {
    uint32_t place = 0;
    /* One pass could miss a note and yet see the next of its lane, so two must agree. */
    for (uint64_t ticket = 0, before = 0;; before = ticket) {
        long count = find_earliest(index, last, &place, &ticket);
        if (count == 0) {
            return 0;
        }
        *note = family->all[index].notes[place];
        if (ticket == before && change_state(&family->all[index], place, ticket, FREE)) {
            return count;
        }
    }
}

/* Only once a signal comes, since most processes never need a mailbox. */
static void report_lack_of_mailbox(struct host_process *process) {
    if (__atomic_exchange_n(&process->lack_of_mailbox_was_reported, true, __ATOMIC_RELAXED)) {
        return;
    }
    uint32_t count = family ? family->mailbox_count : 0;
    message("process %d takes signals from the program's other processes for the host's, since "
            "there is room for those of only %u%s",
            process->pid, count, count < MAILBOX_COUNT ? "; raise `ulimit -H -f`" : "");
}

long note_take(struct host_process *process, struct signal_note *note) {
    if (!process->mailbox) {
        report_lack_of_mailbox(process);
        return 0;
    }
    /* Later notes wait, or a sender that floods could keep the enclave collecting for ever. */
    uint64_t last =
        process->last_ticket_to_take
            ?: FIRST_TICKET + __atomic_load_n(&family->tickets_given, __ATOMIC_SEQ_CST) - 1;
    long count = take_earliest(process->mailbox - 1, last, note);
    process->last_ticket_to_take = count > 1 ? last : 0;
    return count;
}
