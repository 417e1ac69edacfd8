/* An honest loader that searches each request and answer for markers. listener.py links it, and
 * reads the notebook: a file that all processes map, so that chroot and setuid do not stop them. */
#include <linux/fcntl.h>
#include <linux/mman.h>

#include "host/thread.h"

#define MARKER_LIMIT 32
#define PROCESS_LIMIT 4096

struct marker {
    uint64_t size;
    uint8_t inverted[64]; /* so that the notebook itself holds no marker */
    uint64_t sightings, first_code, first_number;
};

struct notebook {
    uint64_t request_count, process_count, marker_count;
    struct marker markers[MARKER_LIMIT];
    uint64_t processes[PROCESS_LIMIT];
};

/* listener.py writes the path over this text. */
static volatile char notebook_path[256] = "the path of the notebook";

void __real_serve_ocall(struct host_thread *thread);

static struct notebook *open_notebook(void) {
    long fd = host_syscall(__NR_open, notebook_path, O_RDWR);
    long address = host_syscall(__NR_mmap, NULL, sizeof(struct notebook), PROT_READ | PROT_WRITE,
                                MAP_SHARED, fd, 0);
    if (fd < 0 || address < 0)
        fail("the listener cannot open its notebook");
    host_syscall(__NR_close, fd);
    return (struct notebook *)address;
}

static bool holds(const uint8_t *bytes, size_t size, const struct marker *marker) {
    const uint8_t first = ~marker->inverted[0];
    for (size_t at = 0; at + marker->size <= size; at++) {
        if (bytes[at] != first)
            continue;
        size_t same = 1;
        while (same < marker->size && (bytes[at + same] ^ marker->inverted[same]) == 0xff)
            same++;
        if (same == marker->size)
            return true;
    }
    return false;
}

/* One page more than is in use, for what the enclave wrote there and did not declare. */
static void search(struct notebook *notebook, const struct untrusted_thread *shared) {
    size_t staged = MIN(shared->staging_used + PAGE_SIZE, STAGING_SIZE);
    for (size_t i = 0; i < notebook->marker_count; i++) {
        struct marker *marker = &notebook->markers[i];
        bool is_seen = holds((const uint8_t *)shared, sizeof *shared, marker) ||
                       holds((const uint8_t *)shared->staging, staged, marker);
        if (is_seen && __atomic_fetch_add(&marker->sightings, 1, __ATOMIC_RELAXED) == 0) {
            marker->first_code = shared->code;
            marker->first_number = shared->number;
        }
    }
}

void __wrap_serve_ocall(struct host_thread *thread) {
    static struct notebook *notebook;
    static long noted_process;
    notebook = notebook ?: open_notebook();
    long process = host_syscall(__NR_getpid);
    if (__atomic_exchange_n(&noted_process, process, __ATOMIC_RELAXED) != process) {
        uint64_t index = __atomic_fetch_add(&notebook->process_count, 1, __ATOMIC_RELAXED);
        notebook->processes[index % PROCESS_LIMIT] = process;
    }
    __atomic_add_fetch(&notebook->request_count, 1, __ATOMIC_RELAXED);
    if (thread->shared->uses_exitless)
        fail("the listener cannot hear exitless calls; unset SGXREWRITE_EXITLESS");
    search(notebook, thread->shared);
    __real_serve_ocall(thread);
    search(notebook, thread->shared);
}
