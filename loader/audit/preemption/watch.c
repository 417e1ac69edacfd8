#include "audit/preemption/watch.h"

#define COPIED_PAGE_LIMIT 64
#define PAGE_WORDS (PAGE_SIZE / sizeof(uint64_t))
#define MEMORY_CLUE_LIMIT 12

static struct {
    bool is_on;
    size_t page_count, page_limit;
    uint64_t pages[MOMENT_PAGE_LIMIT];
    /* As they were at first, to show what changes. */
    uint64_t registers[REGISTER_CLUE_COUNT];
    uint64_t copies[COPIED_PAGE_LIMIT][PAGE_WORDS];
} watch;

void watch_begin(struct sigcontext *registers, size_t page_limit) {
    for (unsigned source = 0; source < REGISTER_CLUE_COUNT; source++) {
        watch.registers[source] = register_clue(registers, source);
    }
    /* The model gives rights back as faults ask for them, and the enclave sees none of that. */
    memory_publish_staged();
    memory_drop_rights(0, RUNTIME_BASE);
    memory_drop_rights(RUNTIME_END, UINT64_MAX);
    watch.page_count = 0;
    watch.page_limit = MIN(page_limit, MOMENT_PAGE_LIMIT);
    watch.is_on = true;
}

void watch_end(void) {
    watch.is_on = false;
}

bool watch_is_on(void) {
    return watch.is_on;
}

bool watch_note_access(uint64_t page) {
    if (!watch.is_on || !is_program_address(page) || !(page_state(page) & SECINFO_W)) {
        return false;
    }
    if (watch.page_count == watch.page_limit) {
        watch_end();
        return false;
    }
    if (watch.page_count < COPIED_PAGE_LIMIT) {
        memory_open(page, page + PAGE_SIZE);
        memcpy(watch.copies[watch.page_count], (const void *)page, PAGE_SIZE);
    }
    watch.pages[watch.page_count++] = page;
    return true;
}

static void add_clue(struct moment *moment, uint64_t source, uint64_t value) {
    if (moment->clue_count < CLUE_LIMIT) {
        moment->clues[moment->clue_count++] = (struct clue){source, value};
    }
}

static void add_changed_registers(struct moment *moment, struct sigcontext *registers,
                                  unsigned first) {
    for (unsigned source = first; source < first + REGISTER_COUNT; source++) {
        if (register_clue(registers, source) != watch.registers[source]) {
            add_clue(moment, source, register_clue(registers, source));
        }
    }
}

/* If many have changed, each page gives its share. Returns how many it added. */
static size_t add_changed_words(struct moment *moment) {
    size_t copied = MIN(watch.page_count, COPIED_PAGE_LIMIT), count = 0;
    uint16_t positions[COPIED_PAGE_LIMIT] = {};
    for (size_t round = 0; round < MEMORY_CLUE_LIMIT; round++) {
        for (size_t i = 0; i < copied && count < MEMORY_CLUE_LIMIT; i++) {
            const uint64_t *words = (const uint64_t *)watch.pages[i];
            size_t at = open_page(watch.pages[i], PROT_READ) ? positions[i] : PAGE_WORDS;
            while (at < PAGE_WORDS && words[at] == watch.copies[i][at]) {
                at++;
            }
            if (at < PAGE_WORDS) {
                add_clue(moment, (uint64_t)&words[at], words[at]);
                count++;
            }
            positions[i] = at + 1;
        }
    }
    return count;
}

bool watch_describe(struct sigcontext *registers, struct moment *moment) {
    watch_end();
    memset(moment, 0, offsetof(struct moment, pages));
    moment->address = registers->rip;
    moment->page_count = watch.page_count;
    memcpy(moment->pages, watch.pages, watch.page_count * sizeof *watch.pages);
    note_state(registers, moment);

    add_changed_registers(moment, registers, 0);
    size_t changed_words = add_changed_words(moment);
    add_changed_registers(moment, registers, CLUE_OF_XMM0);
    for (unsigned source = 0; source < REGISTER_COUNT; source++) {
        if (register_clue(registers, source) == watch.registers[source]) {
            add_clue(moment, source, watch.registers[source]);
        }
    }
    return changed_words == 0 && watch.page_count <= COPIED_PAGE_LIMIT;
}
