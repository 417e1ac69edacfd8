/* Between original addresses and those of copies. */
#include "boundary/arena.h"
#include "boundary/report.h"
#include "marshal/program_memory.h"
#include "shuffle/shuffle.h"
#include "signals/signals.h"
#include "threads/lifecycle.h"

#define INT3 0xcc

static const struct shuffle_unit *unit_at(const struct shuffled *code, uint64_t address) {
    uint32_t passed =
        count_below(&code->units->start, sizeof *code->units, code->plan.unit_count, address + 1);
    const struct shuffle_unit *unit = passed ? &code->units[passed - 1] : NULL;
    return unit && address - unit->start < unit->size ? unit : NULL;
}

static const struct shuffle_entry *entry_at(const struct shuffled *code, uint64_t address) {
    uint32_t count = code->plan.entry_count;
    uint32_t index = count_below(&code->entries->address, sizeof *code->entries, count, address);
    return index < count && code->entries[index].address == address ? &code->entries[index] : NULL;
}

uint32_t forwarders_below(const struct shuffled *code, uint64_t address) {
    return count_below((const uint32_t *)code->forwarders, sizeof *code->forwarders,
                       code->forwarder_count, address);
}

struct forwarder *forwarder_at(const struct shuffled *code, uint64_t address) {
    uint32_t index = forwarders_below(code, address);
    bool is_there = index < code->forwarder_count && code->forwarders[index].address == address;
    return is_there ? &code->forwarders[index] : NULL;
}

/* 0 outside the live copies. A copy's end counts, since its last instruction may be a call. */
static uint32_t original_of_copy(const struct shuffled *code, uint64_t address) {
    if (address < code->room || !is_laid_out(code))
        return 0;
    uint32_t low = 0;
    for (uint32_t high = code->plan.unit_count; high - low > 1;) {
        uint32_t middle = low + (high - low) / 2;
        if (code->places[code->order[middle]] <= address)
            low = middle;
        else
            high = middle;
    }
    const struct shuffle_unit *unit = &code->units[code->order[low]];
    uint64_t offset = address - code->places[code->order[low]];
    return offset <= unit->size ? unit->start + offset : 0;
}

uint32_t original_of_return(const struct shuffled *code, uint64_t address) {
    uint32_t original = original_of_copy(code, address), count = code->plan.return_count;
    uint32_t index = count_below(code->returns, sizeof *code->returns, count, original);
    return index < count && code->returns[index] == original ? original : 0;
}

/* Where a forwarder or a stand-in leads; 0 for any other address. */
static uint32_t original_of_trap(const struct shuffled *code, uint64_t address) {
    for (const struct stand_in *each = __atomic_load_n(&code->stand_ins, __ATOMIC_ACQUIRE); each;
         each = each->next)
        if (each->address == address)
            return each->original;
    const struct forwarder *forwarder = forwarder_at(code, address);
    return forwarder ? forwarder->original : 0;
}

/* The original itself will not do if an entry's jump covers it, so this takes the next free trap.
 * Returns 0 if there is none. */
static uint32_t stand_in_for(struct shuffled *code, uint32_t original) {
    uint8_t byte;
    for (uint32_t address = original; !copy_from_program(&byte, code->base + address, 1);
         address++) {
        SCOPED_MEMORY_LOCK();
        uint32_t taken_by = original_of_trap(code, address);
        if (taken_by == original)
            return address;
        if (taken_by || byte != SHUFFLE_TRAP || !unit_at(code, address) || entry_at(code, address))
            continue;
        struct stand_in *added = arena_require(sizeof *added);
        *added = (struct stand_in){address, original, code->stand_ins};
        __atomic_store_n(&code->stand_ins, added, __ATOMIC_RELEASE);
        return address;
    }
    return 0;
}

void show_original(uint64_t word_address, bool will_return) {
    uint64_t word;
    struct shuffled *code = copy_from_program(&word, word_address, 8) ? NULL : shuffled_at(word);
    if (!code)
        return;
    uint32_t shown =
        original_of_return(code, word - code->base) ?: original_of_trap(code, word - code->base);
    if (shown && will_return)
        shown = stand_in_for(code, shown);
    if (shown)
        copy_to_program(word_address, &(uint64_t){code->base + shown}, sizeof word);
}

/* The interpreter would read the old body. A unit has no other instruction that it knows. */
static void raise_illegal_instruction(struct context *context, uint8_t byte) {
    if (byte == INT3) {
        context->rip++;
        raise_fault(SIGTRAP, SI_KERNEL, 0, VECTOR_BP);
    } else {
        raise_fault(SIGILL, ILL_ILLOPN, context->rip, VECTOR_UD);
    }
}

/* 0 if the address is in no unit. */
static uint32_t copy_of(const struct shuffled *code, uint64_t original) {
    const struct shuffle_unit *unit = unit_at(code, original);
    return unit ? code->places[unit - code->units] + (original - unit->start) : 0;
}

/* NULL unless the address is in an old body or in a room. */
static struct shuffled *moving_code_at(uint64_t address) {
    struct shuffled *code = shuffled_at(address);
    bool moves =
        code && (address - code->base >= code->room || unit_at(code, address - code->base));
    return moves ? code : NULL;
}

void shuffle_leave_copy(struct thread *thread) {
    const struct shuffled *code = moving_code_at(thread->context.rip);
    if (!code)
        return;
    uint64_t address = thread->context.rip - code->base;
    const struct shuffle_entry *entry = entry_at(code, address);
    uint32_t original =
        entry ? entry->target : original_of_copy(code, address) ?: original_of_trap(code, address);
    /* Not a signal: a handler could let an attacker guess again, and would return into the copy. */
    if (!original)
        abort_enclave("the program jumped to shuffled code that is no longer there; unless it is "
                      "under attack, take that object out of [shuffle]");
    thread->context.rip = code->base + original;

    /* A trap is no fault of the program's, but an entry's page may have to be loaded. */
    struct fault *fault = &thread->fault;
    fault->happened &= entry ? fault->vector == VECTOR_PF : copy_of(code, original) == address;
    if (fault->happened && (fault->vector == VECTOR_UD || fault->vector == VECTOR_BP)) {
        fault->happened = false;
        raise_illegal_instruction(&thread->context, *(const uint8_t *)(code->base + address));
    }
}

/* A site leaves an original address, which after rt_sigreturn may be any. */
bool shuffle_ends_stretch(struct thread *thread, bool follows_site) {
    bool ends = moving_code_at(thread->context.rip) || (follows_site && shuffle_is_owed());
    if (!follows_site)
        shuffle_leave_copy(thread);
    return ends;
}

/* Another thread could jump through a slot that is not filled yet, or write to the new copies. */
static void make_first_copies(uint64_t address) {
    threads_stop_others();
    lock_acquire(&address_space()->lock);
    struct shuffled *code = shuffled_at(address);
    if (code && !is_laid_out(code))
        lay_out(code);
    unlock_memory();
    threads_resume_others();
}

void shuffle_enter_copy(struct thread *thread) {
    uint64_t address = thread->context.rip;
    const struct shuffled *code = shuffled_at(address);
    while (code && unit_at(code, address - code->base)) {
        if (is_laid_out(code)) {
            thread->context.rip = code->base + copy_of(code, address - code->base);
            return;
        }
        thread->needs_attention = true; /* a signal may come during the OCALLs */
        make_first_copies(address);
        code = shuffled_at(address);
    }
}
