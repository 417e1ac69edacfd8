/* Finding the return addresses that the program still holds. No word is ever changed, so one that
 * only looks like a return address costs a forwarder, and nothing more. */
#include "boundary/arena.h"
#include "boundary/report.h"
#include "shuffle/shuffle.h"
#include "threads/slots.h"

#define RED_ZONE 128
#define WRITTEN (PAGE_DIRTY | PROT_READ)

static void hold(struct shuffled *code, uint32_t address) {
    struct forwarder *known = forwarder_at(code, address);
    if (known)
        known->is_held = true;
    uint32_t original = known ? 0 : original_of_return(code, address);
    if (!original)
        return;
    uint32_t index = forwarders_below(code, address), later = code->forwarder_count++ - index;
    code->forwarders = arena_grow(code->forwarders, code->forwarder_count * sizeof *known);
    if (!code->forwarders)
        abort_enclave("the runtime has run out of memory");
    for (struct forwarder *each = code->forwarders + index + later; later--; each--)
        *each = each[-1];
    code->forwarders[index] = (struct forwarder){address, original, true};
}

static void scan_words(const uint64_t *start, const uint64_t *end) {
    FOR_EACH_SHUFFLED (code) {
        uint64_t room = code->base + code->room, size = code->span - code->room;
        for (const uint64_t *word = start; word < end; word++)
            if (__builtin_expect(*word - room < size, false))
                hold(code, *word - code->base);
    }
}

static void scan_memory(uint64_t start, uint64_t end) {
    for (uint64_t page = align_down(start, PAGE_SIZE), stop; page < end; page = stop) {
        stop = page_run_end(page, align_up(end, PAGE_SIZE), WRITTEN);
        if ((page_state(page) & WRITTEN) == WRITTEN)
            scan_words((const uint64_t *)larger(page, start), (const uint64_t *)smaller(stop, end));
    }
}

/* Where the thread's own stack ends: the first stack, or the one below its thread-local storage.
 * 0 if the thread is elsewhere. */
static uint64_t end_of_own_stack(const struct thread *thread, uint64_t pointer) {
    const struct mapping *mapping = mapping_at(pointer);
    if (mapping && mapping->kind == MAPPING_STACK)
        return address_space()->stack_top;
    return mapping && pointer < thread->fs_base && thread->fs_base < mapping->end ? thread->fs_base
                                                                                  : 0;
}

/* False if that was not all of its frames. */
static bool scan_thread(const struct thread *thread) {
    scan_words(thread->context.registers, (const uint64_t *)(&thread->context + 1));
    uint64_t pointer = thread->context.registers[RSP];
    const stack_t *alternate = &thread->signals.alternate_stack;
    if (pointer - (uint64_t)alternate->ss_sp <= alternate->ss_size)
        return false;
    uint64_t end = end_of_own_stack(thread, pointer);
    if (end)
        scan_memory(align_down(pointer - RED_ZONE, sizeof(uint64_t)), end);
    else if (!thread->process->borrows_enclave) /* posix_spawn lends its child a stack */
        address_space()->habits.switches_stacks = true;
    return end;
}

void renew_forwarders(void) {
    bool is_complete = !address_space()->habits.switches_stacks;
    for (uint32_t index = 0; slot_at(index); index++)
        if (__atomic_load_n(&slot_at(index)->slot_state, __ATOMIC_SEQ_CST) == SLOT_RUNNING)
            is_complete &= scan_thread(slot_at(index));
    for (const struct mapping *mapping = is_complete ? NULL : next_mapping(0); mapping;
         mapping = next_mapping(mapping->end))
        if (mapping->kind != MAPPING_TRAMPOLINES && mapping->kind != MAPPING_HOST)
            scan_memory(mapping->start, mapping->end);

    FOR_EACH_SHUFFLED (code) {
        uint32_t kept = 0;
        for (const struct forwarder *each = code->forwarders;
             each < code->forwarders + code->forwarder_count; each++)
            if (each->is_held)
                code->forwarders[kept++] = (struct forwarder){each->address, each->original, false};
        code->forwarder_count = kept;
    }
}
