#include "memory/shared_copies.h"

struct lock shared_copies_lock;

void add_shared_copy(struct shared_copy *copy) {
    copy->next = first_shared_copy();
    address_space()->shared_copies = copy;
}

static long write_back_part(struct shared_copy *copy, uint64_t start, uint64_t end,
                            enum write_back_reason reason) {
    start = larger(start, copy->address);
    end = smaller(end, copy->end);
    return start < end ? copy->write_back(copy, start, end, reason) : 0;
}

long memory_write_back(uint64_t address, uint64_t size, enum write_back_reason reason) {
    if (!first_shared_copy())
        return 0;
    long first_error = 0;
    SCOPED_LOCK(&shared_copies_lock);
    for (struct shared_copy **link = &address_space()->shared_copies, *copy; (copy = *link);) {
        long error = write_back_part(copy, address, address + smaller(size, ~address), reason);
        first_error = first_error ?: error;
        if (copy->mapped_count) {
            link = &copy->next;
        } else {
            *link = copy->next;
            copy->release(copy);
        }
    }
    return first_error;
}

void lock_memory_to_unmap(uint64_t address, uint64_t size) {
    if (size)
        memory_write_back(address, size, WRITE_BACK_UNMAP);
    lock_acquire(&address_space()->lock);
}
