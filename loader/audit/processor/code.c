#include "audit/processor/code.h"

bool is_program_address(uint64_t address) {
    return address >= LOWEST_PAGE && in_enclave(address) &&
           (address < RUNTIME_BASE || address >= RUNTIME_END);
}

bool open_page(uint64_t address, int rights) {
    if (address < LOWEST_PAGE || !in_enclave(address)) {
        return false;
    }
    uint32_t state = page_state(round_down(address, PAGE_SIZE));
    return is_settled(state) && access_page(address, rights, &(struct fault){});
}

size_t copy_code(uint64_t address, uint8_t *code, size_t size) {
    size_t done = 0;
    while (done < size && open_page(address + done, PROT_EXEC)) {
        size_t piece = MIN(size - done, PAGE_SIZE - (address + done) % PAGE_SIZE);
        memcpy(code + done, (const void *)(address + done), piece);
        done += piece;
    }
    memset(code + done, 0, size - done);
    return done;
}

void write_code(uint64_t address, const void *code, size_t size) {
    for (size_t done = 0, piece; done < size; done += piece) {
        uint64_t page = round_down(address + done, PAGE_SIZE);
        int rights = rights_at(page_state(page), REAL_SHIFT);
        piece = MIN(size - done, page + PAGE_SIZE - (address + done));
        long result = host_syscall(__NR_mprotect, page, PAGE_SIZE, READ_WRITE);
        if (result == 0) {
            memcpy((void *)(address + done), (const char *)code + done, piece);
            result = host_syscall(__NR_mprotect, page, PAGE_SIZE, rights ? rights | PROT_READ : 0);
        }
        if (result < 0) {
            fail("cannot patch the server's code: %s; raise vm.max_map_count", error_text(result));
        }
    }
}

#define PLACE(name) offsetof(struct sigcontext, name)

uint64_t *general_register(struct sigcontext *registers, unsigned number) {
    static const uint8_t places[REGISTER_COUNT] = {
        PLACE(rax), PLACE(rcx), PLACE(rdx), PLACE(rbx), PLACE(rsp), PLACE(rbp),
        PLACE(rsi), PLACE(rdi), PLACE(r8),  PLACE(r9),  PLACE(r10), PLACE(r11),
        PLACE(r12), PLACE(r13), PLACE(r14), PLACE(r15),
    };
    return (uint64_t *)((char *)registers + places[number]);
}
