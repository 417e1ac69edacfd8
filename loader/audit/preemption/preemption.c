/* A *stretch* is what a thread runs between two points that both modes know: entries, preemptions
 * and passes of a yield point. */
#include "audit/preemption/preemption.h"

#include <linux/time_types.h>

#include "audit/advice.h"
#include "audit/arrivals.h"
#include "audit/audit.h"
#include "audit/baton.h"
#include "audit/preemption/places.h"
#include "audit/preemption/search.h"
#include "audit/preemption/ticks.h"
#include "audit/preemption/watch.h"
#include "audit/signals.h"
#include "audit/verdict.h"

/* The recorder's times, in ticks of the stretch. A watch begins after the first if the baton is
 * wanted, and else after the second. Each preemption in a row doubles the first. */
#define SHORTEST_WAIT 2
#define LONGEST_WAIT 16
#define LONGEST_WATCH (2 * TICKS_PER_SECOND)
#define LONGEST_RETRY (4 * TICKS_PER_SECOND)
#define WARNING_TICKS (30 * TICKS_PER_SECOND)
/* The faults for this many pages take about a fifth of a tick. */
#define WATCHED_PAGES_PER_TICK 128

/* Single steps in search of a place. The first ones pass over all but the best, and so on. */
#define STEPS_FOR_ONE_INSTRUCTION 32
#define STEPS_FOR_A_FILTER 64
#define STEP_LIMIT 256

/* A pass of a yield point costs two traps, so it is removed once it has used up its credit. */
#define YIELD_CREDIT 4096
#define COST_OF_BUSY_PASS 8
#define NAP_NANOSECONDS 500000

/* The recorder notes each so many ticks of one stretch. Replay allows it a multiple of its time. */
#define BUSY_TICKS (TICKS_PER_SECOND / 2)
#define BASIC_PATIENCE (20 * TICKS_PER_SECOND)
#define PATIENCE_FOR_BUSY (40 * BUSY_TICKS)

/* The bits of an ADVICE_YIELD. */
enum { PASSES_BATON = 1, HAS_YIELD_POINT = 2 };

static uint64_t stretch_count;
static struct {
    uint64_t ticks;
    uint64_t watch_start, next_watch; /* in those ticks */
    unsigned steps;                   /* 0 unless it is being stepped to a place */
    struct yield_point *passing;      /* whose instruction it is being stepped over */
} stretch;

static struct moment moment;
static bool awaits_moment;
static uint64_t patience = BASIC_PATIENCE;

/* The recorder's notes on each thread. An OCALL clears them. */
static struct habit {
    unsigned preemptions;
    uint64_t last_point, last_checksum;
} habits[THREAD_SLOT_LIMIT];

static struct habit *own_habit(void) {
    return &habits[slot_of_tcs(current_thread()->tcs)];
}

static void exchange_moment(void) {
    advised_bytes(ADVICE_MOMENT, &moment, offsetof(struct moment, pages));
    if (moment.clue_count > CLUE_LIMIT || moment.page_count > MOMENT_PAGE_LIMIT) {
        unfaithful("the advice describes a preemption that is too large");
    }
    advised_bytes(ADVICE_MOMENT, moment.pages, moment.page_count * sizeof *moment.pages);
}

static void require_moments_before(uint64_t stretch_number) {
    if (awaits_moment && moment.stretch < stretch_number) {
        unfaithful("the server does not reach the point at which its advice preempts it");
    }
}

/* A place that the thread has not run may be data, which the search's patch has then changed. */
void preemption_before_ocall(void) {
    require_moments_before(stretch_count + 1);
}

/* Not every OCALL leaves an event, so the next events may be about a later stretch. */
static void read_ahead(void) {
    for (uint64_t sum = BASIC_PATIENCE; advice_next_kind() == ADVICE_BUSY;) {
        advised(ADVICE_BUSY, 0);
        patience = sum += PATIENCE_FOR_BUSY;
    }
    if (!awaits_moment && advice_next_kind() == ADVICE_MOMENT) {
        exchange_moment();
        awaits_moment = true;
    }
    require_moments_before(stretch_count);
    if (awaits_moment && moment.stretch == stretch_count && !search_begin(&moment)) {
        unfaithful("the advice describes a preemption by addresses that are not the server's");
    }
}

static void begin_stretch(void) {
    stretch = (typeof(stretch)){};
    stretch_count++;
    watch_end();
    if (audit.is_replaying) {
        read_ahead();
    }
}

void preemption_before_entry(uint64_t entry_code) {
    if (entry_code == ENTER_FAULT || entry_code == ENTER_INTERRUPT) {
        return;
    }
    if (entry_code != ENTER_RETURN) {
        ticks_start(slot_of_tcs(current_thread()->tcs));
    }
    *own_habit() = (struct habit){};
    begin_stretch();
}

/* The exit that follows makes the runtime look at the thread's signals. */
static void pass_baton(struct interruption *state, bool naps) {
    if (naps) {
        baton_give_up();
        host_syscall(__NR_nanosleep, &(struct __kernel_timespec){.tv_nsec = NAP_NANOSECONDS});
        baton_take(current_thread());
    } else {
        baton_pass(current_thread());
    }
    deliver_signal(current_thread(), current_thread()->shared->signal_mask);
    defer_signal(state->thread, NULL);
}

static bool turn_is_wanted(void) {
    return baton_is_wanted() || look_for_arrivals();
}

static void preempt(struct interruption *state, bool loop_is_still) {
    advised(ADVICE_YIELD, PASSES_BATON | HAS_YIELD_POINT);
    struct yield_point *point = yield_point_add(state->registers->rip);
    point->credit = YIELD_CREDIT;
    point->loop_is_still = loop_is_still;
    own_habit()->preemptions = loop_is_still ? 0 : own_habit()->preemptions + 1;
    pass_baton(state, false);
    begin_stretch();
}

/* Recording. */

static void step_to_place(struct interruption *state) {
    struct sigcontext *registers = state->registers;
    struct place place;
    bool is_valid = examine_place(registers->rip, &place);
    bool is_good = place.count == 1 || stretch.steps > STEPS_FOR_A_FILTER ||
                   (place.count && stretch.steps > STEPS_FOR_ONE_INSTRUCTION);
    if (is_valid && is_good && watch_is_on()) {
        bool loop_is_still = watch_describe(registers, &moment);
        moment.stretch = stretch_count;
        exchange_moment();
        preempt(state, loop_is_still);
    } else if (stretch.steps++ < STEP_LIMIT && may_be_stepped(registers->rip)) {
        registers->eflags |= FLAG_TF;
    } else {
        stretch.steps = 0; /* until the next tick */
    }
}

/* The watch lasts twice as long as what went before it. So if the thread was in the same state
 * before the watch, it went on from there among the watched pages only. */
static void take_recorders_tick(struct interruption *state) {
    bool is_wanted = turn_is_wanted();
    unsigned doublings = MIN(own_habit()->preemptions, __builtin_ctz(LONGEST_WAIT / SHORTEST_WAIT));
    uint64_t wait = is_wanted ? SHORTEST_WAIT << doublings : LONGEST_WAIT, now = stretch.ticks;
    if (!watch_is_on() && now >= MAX(wait, stretch.next_watch)) {
        watch_begin(state->registers, now * WATCHED_PAGES_PER_TICK);
        stretch.watch_start = now;
        stretch.next_watch = now + MIN(now, LONGEST_RETRY);
    } else if (watch_is_on() && is_wanted &&
               now - stretch.watch_start >= MIN(2 * stretch.watch_start, LONGEST_WATCH)) {
        step_to_place(state);
    }
}

static void count_tick(void) {
    static bool has_warned;
    stretch.ticks++;
    if (audit.is_replaying && stretch.ticks > patience) {
        fail("cannot tell whether the run was faithful: the server has computed for %lu seconds, "
             "far longer than its advice says; if this machine is that slow use another, and "
             "otherwise distrust the log",
             patience / TICKS_PER_SECOND);
    }
    if (!audit.is_replaying && stretch.ticks % BUSY_TICKS == 0) {
        advised(ADVICE_BUSY, 0);
    }
    if (!audit.is_replaying && stretch.ticks > WARNING_TICKS && !watch_is_on() && !has_warned &&
        turn_is_wanted()) {
        has_warned = true;
        message("a thread of the server has run for %d seconds over too much memory to be "
                "preempted; the others wait until it makes a system call",
                WARNING_TICKS / TICKS_PER_SECOND);
    }
}

static void take_ticks(struct interruption *state, uint64_t count) {
    while (count--) {
        count_tick();
    }
    if (!audit.is_replaying && !state->in_model && !stretch.steps && !stretch.passing &&
        is_program_address(state->registers->rip)) {
        take_recorders_tick(state);
    }
}

/* Yield points. A pass counts only once its instruction has run, since faults may differ. */

static void finish_pass(struct interruption *state, struct yield_point *point) {
    unsigned choice = 0;
    bool naps = false;
    if (!audit.is_replaying) {
        struct habit *habit = own_habit();
        uint64_t checksum = checksum_state(state->registers, NULL, 0);
        bool has_looped = habit->last_point == point->address, is_wanted = turn_is_wanted();
        bool is_idle = has_looped && point->loop_is_still && checksum == habit->last_checksum;
        habit->last_point = point->address;
        habit->last_checksum = checksum;
        point->credit -= is_idle ? 1 : COST_OF_BUSY_PASS;
        naps = is_idle && !is_wanted;
        choice = (is_idle || (has_looped && is_wanted) ? PASSES_BATON : 0) |
                 (point->credit > 0 ? HAS_YIELD_POINT : 0);
    }
    choice = advised(ADVICE_YIELD, choice);
    if (!(choice & HAS_YIELD_POINT)) {
        yield_point_remove(point);
    }
    if (choice & PASSES_BATON) {
        pass_baton(state, naps);
    }
    begin_stretch();
}

/* Any signal of an instruction ends a single step. */
static bool end_step(struct interruption *state, bool has_stepped) {
    struct yield_point *point = stretch.passing;
    stretch.passing = NULL;
    state->registers->eflags &= ~(uint64_t)FLAG_TF;
    if (point) {
        yield_point_arm(point, true);
    }
    if (!has_stepped) {
        stretch.steps = 0;
    } else if (point) {
        finish_pass(state, point);
    } else {
        step_to_place(state);
    }
    return has_stepped;
}

static bool take_fault(struct interruption *state, int signal, const siginfo_t *info) {
    struct sigcontext *registers = state->registers;
    if (stretch.steps || stretch.passing) {
        return end_step(state, signal == SIGTRAP && info->si_code == TRAP_TRACE);
    }
    enum search_outcome outcome = search_take_signal(registers, signal);
    if (outcome == SEARCH_HAS_ARRIVED) {
        search_end();
        awaits_moment = false;
        preempt(state, false);
    }
    if (outcome != SEARCH_NOT_CONCERNED) {
        return true;
    }
    if (registers->trapno == VECTOR_GP && is_program_address(registers->rip)) {
        stretch.passing = yield_point_at(registers->rip);
    }
    if (stretch.passing) {
        yield_point_arm(stretch.passing, false);
        registers->eflags |= FLAG_TF;
    }
    return stretch.passing;
}

/* A thread that is inside has the baton. */
bool preemption_take_signal(struct interruption *state, int signal, const siginfo_t *info) {
    bool runs_stretch = state->thread->inside && !state->thread->in_loader_handler;
    uint64_t ticks = ticks_in_signal(signal, info);
    if (ticks) {
        if (runs_stretch) {
            take_ticks(state, ticks);
        }
        return true;
    }
    bool is_fault = (ALWAYS_RELAYED_SIGNALS & SIGNAL_BIT(signal)) && info->si_code > 0;
    return runs_stretch && is_fault && !state->in_model && take_fault(state, signal, info);
}

void preemption_note_code(uint64_t start, uint64_t end) {
    search_note_code(start, end);
}

bool preemption_note_access(uint64_t page) {
    return watch_note_access(page);
}

void preemption_note_new_page(uint64_t page) {
    watch_end();
    yield_points_forget(page);
    search_note_new_page(page);
}
