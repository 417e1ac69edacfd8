/* A loop may pass the moment's address a hundred million times before the moment comes, which is
 * too often for a trap. So a jump there leads to a *filter*: new code that compares the clues, and
 * traps only if all agree. It then runs copies of the instructions that the jump covers. */
#include "audit/preemption/search.h"

#include "audit/preemption/places.h"

#define FILTER_SIZE (2 * PAGE_SIZE)
#define OPCODE_JUMP 0xe9
#define DISTANCE_SIZE 4
#define EACH_BYTE 0x01010101U

#define CODE_STORE_RAX "\x48\xa3" /* these three go on with 8 bytes */
#define CODE_LOAD_RAX "\x48\xa1"
#define CODE_SET_RCX "\x48\xb9"
#define CODE_RCX_TO_RAX "\x48\x89\xc8"
#define CODE_RAX_TO_RCX "\x48\x89\xc1"
#define CODE_SKIP_JUMP_IF_SUM_IS_0 "\x48\x8d\x0c\x01\xe3\x05" /* lea, jrcxz: no flag changes */
#define EMIT(code) emit(code, SIZE_OF_CODE(code))

/* Every byte of the jump's distance is one of these, so a branch to a covered instruction traps. */
static const uint8_t trapping_bytes[] = {0x06, 0x07, OPCODE_HLT, 0x0e, 0x16, 0x17, 0x1e,
                                         0x1f, 0x27, 0x2f,       0x37, 0x3f, 0x60, 0x61};

static struct {
    const struct moment *moment; /* NULL if there is no search */
    struct place place;
    bool is_patched, is_stepping;
    size_t choice; /* of the trapping bytes */
    /* The filter borrows pages that the enclave does not have. Without any, it is 0. */
    uint64_t pages, next;
    uint64_t entry, trap, miss, copies[JUMP_SIZE];
} search;

static uint64_t saved_registers[2]; /* RAX and RCX, while the filter runs */

static void emit(const void *code, size_t size) {
    memcpy((void *)search.next, code, size);
    search.next += size;
}

static void emit_word(uint64_t word) {
    emit(&word, sizeof word);
}

/* False if the target is too far. */
static bool set_distance(uint64_t field, uint64_t end, uint64_t target) {
    *(int32_t *)field = (int32_t)(target - end);
    return end + *(int32_t *)field == target;
}

static bool emit_distance(uint64_t target) {
    search.next += DISTANCE_SIZE;
    return set_distance(search.next - DISTANCE_SIZE, search.next, target);
}

static bool emit_jump(uint64_t target) {
    emit(&(uint8_t){OPCODE_JUMP}, 1);
    return emit_distance(target);
}

static void emit_load(uint64_t source) {
    uint8_t rex = source % REGISTER_COUNT < 8 ? 0x48 : 0x4c, modrm = 0xc0 | source % 8 << 3;
    if (source < COUNT_OF(saved_registers) || source >= REGISTER_CLUE_COUNT) {
        EMIT(CODE_LOAD_RAX);
        emit_word(source < REGISTER_CLUE_COUNT ? (uint64_t)&saved_registers[source] : source);
    } else if (source < CLUE_OF_XMM0) {
        emit((uint8_t[]){rex, 0x89, modrm}, 3); /* mov */
    } else {
        emit((uint8_t[]){0x66, rex, 0x0f, 0x7e, modrm}, 5); /* movq */
    }
}

static void emit_restore(void) {
    emit_load(1);
    EMIT(CODE_RAX_TO_RCX);
    emit_load(0);
}

static bool emit_copies(void) {
    uint64_t address = search.place.address;
    bool fits = true;
    for (size_t i = 0; i < search.place.count; i++) {
        const struct instruction *each = &search.place.instructions[i];
        uint64_t target = address + each->size + each->distance;
        search.copies[i] = search.next;
        if (each->kind == INSTRUCTION_JUMP) {
            fits &= emit_jump(target);
        } else if (each->kind == INSTRUCTION_BRANCH) {
            emit((uint8_t[]){OPCODE_ESCAPE, 0x80 | each->condition}, 2);
            fits &= emit_distance(target);
        } else {
            emit(search.place.code + (address - search.place.address), each->size);
            fits &= !each->distance_offset ||
                    set_distance(search.copies[i] + each->distance_offset, search.next, target);
        }
        address += each->size;
    }
    return fits && emit_jump(address);
}

static bool emit_filter(void) {
    uint64_t jump_ends[CLUE_LIMIT] = {};
    search.next = search.entry;
    EMIT(CODE_STORE_RAX);
    emit_word((uint64_t)&saved_registers[0]);
    EMIT(CODE_RCX_TO_RAX CODE_STORE_RAX);
    emit_word((uint64_t)&saved_registers[1]);
    for (size_t i = 0; i < search.moment->clue_count; i++) {
        emit_load(search.moment->clues[i].source);
        EMIT(CODE_SET_RCX);
        emit_word(-search.moment->clues[i].value);
        EMIT(CODE_SKIP_JUMP_IF_SUM_IS_0);
        emit_jump(search.next);
        jump_ends[i] = search.next;
    }
    emit_restore();
    search.trap = search.next;
    emit(&(uint8_t){OPCODE_HLT}, 1);
    search.miss = search.next;
    for (size_t i = 0; i < search.moment->clue_count; i++) {
        set_distance(jump_ends[i] - DISTANCE_SIZE, jump_ends[i], search.miss);
    }
    emit_restore();
    return emit_copies();
}

static void return_pages(void) {
    if (search.pages) {
        host_syscall(__NR_madvise, search.pages, FILTER_SIZE, MADV_DONTNEED);
        host_syscall(__NR_mprotect, search.pages, FILTER_SIZE, PROT_NONE);
    }
    search.pages = 0;
}

static bool is_absent(uint64_t page) {
    return is_program_address(page) && !(page_state(page) & SECINFO_TYPE);
}

/* The program may have mapped these pages, and not used them yet. So that it does not read the
 * filter, they can only be executed, if the processor has protection keys. */
static bool make_filter(uint64_t entry) {
    uint64_t pages = round_down(entry, PAGE_SIZE);
    if (!is_absent(pages) || !is_absent(pages + PAGE_SIZE) ||
        host_syscall(__NR_mprotect, pages, FILTER_SIZE, READ_WRITE) < 0) {
        return false;
    }
    search.pages = pages;
    search.entry = entry;
    memset((void *)pages, OPCODE_HLT, FILTER_SIZE);
    if (!emit_filter() || host_syscall(__NR_mprotect, pages, FILTER_SIZE, PROT_EXEC)) {
        return_pages();
    }
    return search.pages;
}

static void patch(void) {
    search.is_patched = true;
    for (; search.choice < sizeof trapping_bytes && search.place.count; search.choice++) {
        uint8_t byte = trapping_bytes[search.choice];
        if (make_filter(search.place.address + JUMP_SIZE + (int32_t)(byte * EACH_BYTE))) {
            write_code(search.place.address, (uint8_t[]){OPCODE_JUMP, byte, byte, byte, byte},
                       JUMP_SIZE);
            return;
        }
    }
    write_code(search.place.address, &(uint8_t){OPCODE_HLT}, 1);
}

static size_t patch_size(void) {
    return search.pages ? JUMP_SIZE : 1;
}

static void unpatch(void) {
    if (search.is_patched) {
        write_code(search.place.address, search.place.code, patch_size());
    }
    search.is_patched = false;
    return_pages();
}

static void patch_if_loaded(void) {
    static bool is_examining; /* which may give the code its rights, and so lead back here */
    if (search.moment && !search.is_patched && !search.is_stepping && !is_examining) {
        is_examining = true;
        if (examine_place(search.moment->address, &search.place)) {
            patch();
        }
        is_examining = false;
    }
}

bool search_begin(const struct moment *moment) {
    bool is_valid = is_program_address(moment->address);
    for (size_t i = 0; i < moment->clue_count; i++) {
        uint64_t source = moment->clues[i].source;
        is_valid &= source < REGISTER_CLUE_COUNT ||
                    (is_program_address(source) && source % sizeof source == 0);
    }
    for (size_t i = 0; i < moment->page_count; i++) {
        is_valid &= is_program_address(moment->pages[i]) && moment->pages[i] % PAGE_SIZE == 0;
    }
    search.moment = is_valid ? moment : NULL;
    search.choice = 0;
    patch_if_loaded();
    return is_valid;
}

void search_end(void) {
    unpatch();
    search.moment = NULL;
}

/* Code that can be written, as all can under SGX1, is among the moment's pages. */
static bool has_arrived(struct sigcontext *registers) {
    uint8_t patch_bytes[JUMP_SIZE];
    size_t size = copy_code(search.place.address, patch_bytes, patch_size());
    write_code(search.place.address, search.place.code, size);
    registers->rip = search.moment->address;
    bool is_there = is_at_moment(registers, search.moment);
    write_code(search.place.address, patch_bytes, size);
    return is_there;
}

/* Without a filter, each pass traps, and is stepped over. */
static enum search_outcome take_signal_unfiltered(struct sigcontext *registers, int signal) {
    if (search.is_stepping) {
        search.is_stepping = false;
        registers->eflags &= ~(uint64_t)FLAG_TF;
        patch();
        return signal == SIGTRAP ? SEARCH_GOES_ON : SEARCH_NOT_CONCERNED;
    }
    if (registers->rip != search.place.address || registers->trapno != VECTOR_GP) {
        return SEARCH_NOT_CONCERNED;
    }
    if (has_arrived(registers)) {
        return SEARCH_HAS_ARRIVED;
    }
    unpatch();
    search.is_stepping = true;
    registers->eflags |= FLAG_TF;
    return SEARCH_GOES_ON;
}

static enum search_outcome take_signal_filtered(struct sigcontext *registers) {
    uint64_t rip = registers->rip, address = search.place.address;
    if (rip == search.trap) {
        if (has_arrived(registers)) {
            return SEARCH_HAS_ARRIVED;
        }
        registers->rip = search.copies[0];
        return SEARCH_GOES_ON;
    }
    if (rip >= search.entry && rip < search.trap) { /* a clue's page could not be read */
        registers->rip = open_page(registers->cr2, PROT_READ) ? rip : search.miss;
        return SEARCH_GOES_ON;
    }
    for (size_t i = 0; i < search.place.count; address += search.place.instructions[i++].size) {
        if (rip == search.copies[i]) { /* the fault is the program's, at its own address */
            registers->rip = address;
            return SEARCH_NOT_CONCERNED;
        }
        if (rip == address && i > 0 && registers->trapno != VECTOR_PF) {
            registers->rip = search.copies[i];
            return SEARCH_GOES_ON;
        }
    }
    /* A branch into a covered instruction, such as one that skips a LOCK, has no copy to go to. */
    if (rip > search.place.address && rip < search.place.address + JUMP_SIZE &&
        registers->trapno != VECTOR_PF) {
        unpatch();
        search.place.count = 0;
        patch();
        return SEARCH_GOES_ON;
    }
    return SEARCH_NOT_CONCERNED;
}

enum search_outcome search_take_signal(struct sigcontext *registers, int signal) {
    if (!search.is_patched && !search.is_stepping) {
        return SEARCH_NOT_CONCERNED;
    }
    if (!search.pages) {
        return take_signal_unfiltered(registers, signal);
    }
    enum search_outcome outcome = take_signal_filtered(registers);
    uint64_t used = registers->trapno == VECTOR_PF ? registers->cr2 : registers->rip;
    if (outcome == SEARCH_NOT_CONCERNED && signal == SIGSEGV && used - search.pages < FILTER_SIZE) {
        unpatch(); /* the program wants its pages, and tries again */
        search.choice++;
        patch();
        return SEARCH_GOES_ON;
    }
    return outcome;
}

/* Whether examine_place could read any of it. */
static bool is_near(uint64_t start, uint64_t end) {
    return search.moment && search.moment->address + PAGE_SIZE >= start &&
           search.moment->address < end + PAGE_SIZE;
}

void search_note_new_page(uint64_t page) {
    if (search.pages && page - search.pages < FILTER_SIZE) {
        unpatch();
        patch();
    } else if (!search.is_patched && is_near(page, page + PAGE_SIZE)) {
        /* The place may have lacked this page. Its next use now leads to search_note_code. */
        uint64_t own = round_down(search.moment->address, PAGE_SIZE);
        memory_drop_rights(own, own + PAGE_SIZE);
    }
}

void search_note_code(uint64_t start, uint64_t end) {
    if (is_near(start, end)) {
        patch_if_loaded();
    }
}
