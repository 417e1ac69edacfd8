/* copied_code HOW ORIGINAL COPY [changed]: copies a file, and runs the copy.
 * COPY is a path, or "memfd". With "changed", the copy's last byte differs. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static char bytes[1 << 20], path[4096];
static long size;

static void copy_to(const char *target) {
    int is_memfd = strcmp(target, "memfd") == 0;
    int fd = is_memfd ? memfd_create("copy", 0) : open(target, O_WRONLY | O_CREAT | O_EXCL, 0755);
    if (write(fd, bytes, size) != size)
        exit(2);
    if (is_memfd)
        sprintf(path, "/proc/self/fd/%d", fd);
    else if (strcpy(path, target), close(fd))
        exit(2);
}

static int load(void) {
    void *library = dlopen(path, RTLD_NOW);
    return library ? ((int (*)(void))dlsym(library, "answer"))() : -1;
}

static int count_mappings_of_copy(void) {
    char line[4096];
    int count = 0;
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        count += strstr(line, path) != NULL;
    return count;
}

int main(int count, char **words) {
    const char *how = words[1];
    size = read(open(words[2], O_RDONLY), bytes, sizeof bytes);
    bytes[size - 1] ^= count > 4;
    usleep(20000); /* a file's times are coarse, and the copy is to be newer than the run */
    copy_to(words[3]);
    char *arguments[] = {"copy", NULL};
    int result = -1;
    if (!strcmp(how, "dlopen")) {
        result = load();
    } else if (!strcmp(how, "twice")) {
        result = load();
        copy_to(strcat(path, "2"));
        result += load();
    } else if (!strcmp(how, "again")) {
        result = load();
        for (int round = 0; round < 3; round++) {
            unlink(path);
            copy_to(strcat(path, "2"));
            result += load();
        }
    } else if (!strcmp(how, "beside")) {
        result = load();
        size = read(open(getenv("OTHER"), O_RDONLY), bytes, sizeof bytes);
        copy_to(strcat(path, "2"));
        result += load();
    } else if (!strcmp(how, "change")) {
        int fd = open(path, O_RDONLY | O_CLOEXEC);
        result = fchmod(fd, 0700) | futimens(fd, NULL) | fchown(fd, -1, -1);
    } else if (!strcmp(how, "maps")) {
        result = load() < 0 ? -1 : count_mappings_of_copy();
    } else if (!strcmp(how, "mmap")) {
        void *code = mmap(NULL, size, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(path, O_RDONLY), 0);
        result = code == MAP_FAILED ? -1 : ((int (*)(void))code)();
    } else if (!strcmp(how, "exec")) {
        execv(path, arguments);
    } else if (!strcmp(how, "fexec")) {
        fexecve(open(path, O_PATH), arguments, environ);
    } else if (!strcmp(how, "spawn")) {
        pid_t child;
        if (posix_spawn(&child, path, NULL, NULL, arguments, environ) == 0)
            return wait(NULL) != child;
    }
    printf("%d\n", result);
}
