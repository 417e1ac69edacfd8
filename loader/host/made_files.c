#include "host/made_files.h"

#include <asm/stat.h>
#include <linux/limits.h>
#include <linux/time.h>

#include "host/temporary_folder.h"

#define NANOSECONDS_PER_SECOND 1000000000

uint64_t run_start;

void note_run_start(void) {
    struct __kernel_timespec now = {};
    host_syscall(__NR_clock_gettime, CLOCK_REALTIME, &now);
    run_start = now.tv_sec * NANOSECONDS_PER_SECOND + now.tv_nsec;
}

bool run_made(const char *path) {
    char unused[PATH_MAX];
    struct stat status = {};
    return starts_with(path, "/proc/") || starts_with(path, "/dev/fd/") ||
           temporary_path_on_host(unused, sizeof unused, path) ||
           host_syscall(__NR_stat, path, &status) < 0 ||
           status.st_ctime * NANOSECONDS_PER_SECOND + status.st_ctime_nsec > run_start;
}
