/* Landlock binds the host's files and those that an image serves itself alike. $TRUSTED names a
 * folder that holds the file `a`, and has a sibling whose name ends in 2. */
#include "cases.h"

#include <linux/landlock.h>
#include <spawn.h>
#include <sys/prctl.h>

#define READ LANDLOCK_ACCESS_FS_READ_FILE
#define LIST LANDLOCK_ACCESS_FS_READ_DIR
#define WRITE LANDLOCK_ACCESS_FS_WRITE_FILE
#define RUN (LANDLOCK_ACCESS_FS_EXECUTE | READ)
#define RIGHTS_OF_FIRST_VERSION 0x1fff

static char *own_path(void) {
    return program_invocation_name;
}

static const char *trusted(const char *rest) {
    char *path;
    CHECK(asprintf(&path, "%s%s", getenv("TRUSTED"), rest) > 0);
    return path;
}

static int new_ruleset(void) {
    uint64_t handled = RIGHTS_OF_FIRST_VERSION;
    int ruleset = syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    CHECK(ruleset >= 0);
    return ruleset;
}

static int allow(int ruleset, const char *path, uint64_t rights) {
    struct landlock_path_beneath_attr rule = {rights, open(path, O_PATH | O_CLOEXEC)};
    CHECK_EQUAL(syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0), 0);
    close(rule.parent_fd);
    return ruleset;
}

static void enforce(int ruleset, int flags) {
    CHECK_EQUAL(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    CHECK_EQUAL(syscall(SYS_landlock_restrict_self, ruleset, flags), 0);
}

static void show_open(const char *path, int flags) {
    int fd = open(path, flags, 0600);
    dprintf(1, "%s ", fd < 0 ? strerrorname_np(errno) : "ok");
    close(fd);
}

static void *show_rights(void *) {
    show_open(trusted("/a"), O_RDONLY);
    show_open(trusted("/a"), O_PATH);
    show_open(trusted("/missing"), O_RDONLY);
    show_open(trusted(""), O_RDONLY);
    show_open(trusted("2/a"), O_RDONLY);
    show_open("/dev/urandom", O_RDONLY);
    show_open("/dev/urandom", O_WRONLY);
    show_open("/proc/self/maps", O_RDONLY);
    show_open("/etc/passwd", O_RDONLY);
    show_open("new", O_WRONLY | O_CREAT);
    dprintf(1, "\n");
    return NULL;
}

CASE(rights_as_they_are) {
    show_rights(NULL);
}

CASE(an_empty_ruleset_forbids_all) {
    int held = open(trusted("/a"), O_RDONLY);
    enforce(new_ruleset(), 0);
    CHECK_FAILS(open(trusted("/a"), O_RDONLY), EACCES);
    CHECK_EQUAL(read(held, &(char){0}, 1), 1);
    show_rights(NULL);
}

CASE(each_layer_narrows_the_rights) {
    enforce(allow(new_ruleset(), "/", RIGHTS_OF_FIRST_VERSION), 0);
    show_rights(NULL);
    enforce(allow(allow(new_ruleset(), trusted(""), READ | LIST), "/dev", READ | WRITE), 0);
    show_rights(NULL);
    enforce(allow(allow(new_ruleset(), trusted("/a"), READ), "/dev/urandom", WRITE), 0);
    show_rights(NULL);
    enforce(allow(new_ruleset(), "/", RIGHTS_OF_FIRST_VERSION), 0);
    show_rights(NULL);
}

CASE(a_rule_that_comes_too_late_allows_nothing) {
    int ruleset = new_ruleset();
    enforce(dup(ruleset), 0);
    allow(ruleset, "/", READ);
    show_rights(NULL);
}

static int ruleset_to_run(void) {
    int ruleset = allow(allow(new_ruleset(), "/usr", RUN), own_path(), RUN);
    return allow(ruleset, trusted(""), READ);
}

static void spawn_and_exec(void) {
    char *arguments[] = {own_path(), "rights_as_they_are", NULL};
    pid_t child;
    int error = posix_spawn(&child, own_path(), NULL, NULL, arguments, environ);
    dprintf(1, "%d\n", error ?: wait_status(child, 0));
    if ((child = fork()) == 0) {
        show_rights(NULL);
        execv(own_path(), arguments);
        _exit(errno);
    }
    dprintf(1, "%d\n", wait_status(child, 0));
}

CASE(children_and_new_programs_are_bound) {
    enforce(ruleset_to_run(), 0);
    spawn_and_exec();
    join_thread(start_thread(show_rights, NULL));
}

CASE(an_exec_needs_the_program) {
    enforce(allow(allow(new_ruleset(), "/usr", RUN), own_path(), READ), 0);
    spawn_and_exec();
}

CASE(an_exec_needs_the_dynamic_linker) {
    enforce(allow(allow(new_ruleset(), "/usr", READ), own_path(), RUN), 0);
    spawn_and_exec();
}

static void *confine(void *flags) {
    enforce(ruleset_to_run(), (long)flags);
    return show_rights(NULL);
}

static void *confine_and_exec(void *) {
    confine(0);
    execl(own_path(), own_path(), "rights_as_they_are", NULL);
    _exit(1);
}

CASE(a_thread_binds_itself_alone_and_through_an_exec) {
    join_thread(start_thread(confine, 0));
    show_rights(NULL);
    join_thread(start_thread(confine_and_exec, NULL));
}

CASE(a_thread_binds_all_if_it_asks) {
    enum { FIRST_VERSION_WITH_TSYNC = 8, TSYNC = 8 };
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    join_thread(start_thread(confine, (void *)(version >= FIRST_VERSION_WITH_TSYNC ? TSYNC : 0L)));
    show_rights(NULL);
}
