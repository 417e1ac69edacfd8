/* Memory and locks, straight from the kernel. */
#include <linux/futex.h>
#include <linux/mman.h>

#include "base/base.h"

enum { FREE, HELD, CONTENDED };

void *allocate_pages(size_t size) {
    long address = host_syscall(__NR_mmap, 0, size, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return address < 0 ? NULL : (void *)address;
}

void lock_acquire(struct lock *lock) {
    uint32_t expected = FREE;
    if (__atomic_compare_exchange_n(&lock->word, &expected, HELD, false, __ATOMIC_ACQUIRE,
                                    __ATOMIC_RELAXED))
        return;
    while (__atomic_exchange_n(&lock->word, CONTENDED, __ATOMIC_ACQUIRE) != FREE)
        host_syscall(__NR_futex, &lock->word, FUTEX_WAIT_PRIVATE, CONTENDED);
}

void lock_release(struct lock *lock) {
    if (__atomic_exchange_n(&lock->word, FREE, __ATOMIC_RELEASE) == CONTENDED)
        host_syscall(__NR_futex, &lock->word, FUTEX_WAKE_PRIVATE, 1);
}
