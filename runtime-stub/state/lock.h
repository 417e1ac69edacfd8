/* The runtime's own lock, and the order in which locks are taken. boundary/locking.h takes them.
 *
 * A thread that holds a lock may take only one that stands further down:
 *
 *   1. an open file's position, here and then in the family,    files/calls.h
 *      or the end of a sealed pipe                              marshal/hooks.h
 *   2. an open file's `lock`                                     files/file.h
 *   3. the list of shared copies                                 memory/shared_copies.h
 *   4. the pin on descriptors, and under it the host's lock on   files/replacing.h
 *      the names of an encrypted directory
 *   5. a stored file's inode, while the file is read, changed   files/hooks.h
 *      or closed
 *   6. a new thread's `start_lock`                               state/thread.h
 *   7. a wait queue, or two in the order of their addresses      threads/wait_queue.h
 *   8. the address space, which any copy to or from the          memory/address_space.h
 *      program's memory may take
 *   9. any one of the rest: a descriptor table, the claims on descriptors, epoll's cookies, the
 *      attestation state, signal actions, the sources of signals, a thread group, the thread
 *      slots, the blobs, the cache of CPUID, the list of encrypted inodes
 *  10. the ids of relatives                                      threads/relatives.c
 *  11. the arena                                                 boundary/arena.c
 *
 * close calls a type's `flush`, under lock 2, while it holds locks 4 and 5 of a stored file. So a
 * stored type must have no `flush`.
 *
 * A fork waits until no other thread holds a lock, so hold none across a call that can block for
 * long. The host's locks on names and on an encrypted file are awaited under locks 4 and 5, but
 * each is held for one change. */
#pragma once
#include "base/base.h"

/* Zeroed means free. */
struct lock {
    uint32_t state;
};
