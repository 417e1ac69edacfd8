#include "serve/numa.h"

#include <linux/mempolicy.h>
#include <linux/mman.h>

#include "serve/descriptor_guards.h"

/* A packed policy is the mode with its flags, and above that a bit for each node. */
#define MODE_BITS 16
#define PACKED_NODES 32
#define MOST_NODES 1024

static long map_stand_in(void) {
    return host_syscall(__NR_mmap, 0, PAGE_SIZE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static long packed_policy(long page) {
    uint32_t mode = 0;
    uint64_t nodes[MOST_NODES / WORD_BITS] = {};
    long error = host_syscall(__NR_get_mempolicy, &mode, nodes, MOST_NODES + 1, page, MPOL_F_ADDR);
    bool fits = nodes[0] >> PACKED_NODES == 0;
    for (size_t i = 1; i < COUNT_OF(nodes); i++) {
        fits &= nodes[i] == 0;
    }
    return error ?: fits ? (long)(mode | nodes[0] << MODE_BITS) : -EINVAL;
}

long guard_mbind(long number, const uint64_t *arguments) {
    if (arguments[0]) {
        return GUARD_PROCEED;
    }
    long page = map_stand_in();
    if (page < 0) {
        return page;
    }
    long result = host_syscall(number, page, PAGE_SIZE, arguments[2], arguments[3], arguments[4],
                               arguments[5])
                      ?: packed_policy(page);
    host_syscall(__NR_munmap, page, PAGE_SIZE);
    return result;
}

long guard_get_mempolicy(long number, const uint64_t *arguments) {
    if ((long)arguments[3] >= 0) {
        return GUARD_PROCEED;
    }
    long page = map_stand_in();
    if (page < 0) {
        return page;
    }
    uint64_t nodes = ~arguments[3] >> MODE_BITS;
    host_syscall(__NR_mbind, page, PAGE_SIZE, (uint16_t)~arguments[3], &nodes, WORD_BITS + 1, 0);
    long result =
        host_syscall(number, arguments[0], arguments[1], arguments[2], page, arguments[4]);
    host_syscall(__NR_munmap, page, PAGE_SIZE);
    return result;
}
