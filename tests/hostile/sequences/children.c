/* Process ids. A child inherits the list of those that it must not have. */
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sequence.h"

#define RULE "a child's id is not an ancestor's or a sibling's"

static long relatives[64], own_id;
static size_t relative_count, first_child;

static bool is_among(long id, size_t first) {
    for (size_t i = first; i < relative_count; i++)
        if (relatives[i] == id)
            return true;
    return false;
}

static void note_relative(long id) {
    require(!is_among(id, 0), RULE);
    relatives[relative_count++] = id;
}

void begin_children(void) {
    own_id = relatives[relative_count++] = syscall(SYS_getpid);
    first_child = relative_count;
}

static void note_child(long id) {
    if (id > 0)
        note_relative(id);
    require(syscall(SYS_getpid) == own_id, "a process keeps its id");
}

void vfork_child(void) {
    long id = vfork();
    if (id == 0) {
        expect(!is_among(syscall(SYS_getpid), 0), RULE);
        _exit(0);
    }
    note_child(id);
}

void fork_child(void) {
    long id = fork();
    if (id == 0) {
        own_id = syscall(SYS_getpid);
        note_relative(own_id);
        first_child = relative_count;
        vfork_child();
        if (one_in(&dice, 4))
            fork_child();
        _exit(0);
    }
    note_child(id);
}

void reap_child(void) {
    long id = wait(NULL);
    if (id > 0)
        require(is_among(id, first_child), "a wait reports a child");
}
