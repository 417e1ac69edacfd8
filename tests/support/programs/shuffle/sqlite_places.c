/* Watches a shuffled libsqlite3 move. Its functions' places show in the return addresses of
 * callbacks. `places COUNT` prints two of them after each shuffle. `code COUNT` writes the copies
 * after each shuffle to a file named for their address, and the old bodies to the file `old`. */
#define _GNU_SOURCE
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PAGE 4096

static sqlite3 *database;
/* Not on the stack, where they would be taken for calls that have yet to return. */
static volatile unsigned long in_exec, in_machine;
static sigjmp_buf after_fault;

static int take_row(void *unused, int count, char **values, char **names) {
    in_exec = (unsigned long)__builtin_return_address(0);
    return 0;
}

static void sql_function(sqlite3_context *context, int count, sqlite3_value **values) {
    in_machine = (unsigned long)__builtin_return_address(0);
}

static void await_shuffle(void) {
    static unsigned long before;
    do {
        before = in_exec;
        getpid();
        sqlite3_exec(database, "select here()", take_row, NULL, NULL);
    } while (in_exec == before);
}

static void leave_fault(int signal) {
    siglongjmp(after_fault, 1);
}

/* The last page with copies, going by `step` from `in_exec`. A page of the
 * room that no area has reached holds only traps, or cannot be read. */
static char *last_page(long step) {
    static char *volatile page;
    page = (char *)(in_exec & -PAGE);
    if (!sigsetjmp(after_fault, 1))
        while (memcmp(page + step, page + step + 1, PAGE - 1))
            page += step;
    return page;
}

static void write_file(const char *name, const void *bytes, size_t size) {
    FILE *file = fopen(name, "w");
    if (fwrite(bytes, 1, size, file) != size || fclose(file))
        exit(1);
}

static void write_copies(void) {
    static char name[32], bytes[4 << 20];
    char *start = last_page(-PAGE), *end = last_page(PAGE) + PAGE;
    memcpy(bytes, start, end - start);
    static int count;
    sprintf(name, "%d-%lx", count++, (unsigned long)start);
    write_file(name, bytes, end - start);
    puts(name);
}

static int write_old_bodies(struct dl_phdr_info *object, size_t size, void *unused) {
    for (const Elf64_Phdr *each = object->dlpi_phdr; each < object->dlpi_phdr + object->dlpi_phnum;
         each++)
        if (strstr(object->dlpi_name, "libsqlite3") && each->p_flags & PF_X)
            write_file("old", (void *)(object->dlpi_addr + each->p_vaddr), each->p_filesz);
    return 0;
}

int main(int count, char **words) {
    signal(SIGSEGV, leave_fault);
    sqlite3_open(":memory:", &database);
    sqlite3_create_function(database, "here", 0, SQLITE_UTF8, NULL, sql_function, NULL, NULL);
    sqlite3_exec(database, "select here()", take_row, NULL, NULL);
    for (int left = atoi(words[2]); left--;) {
        await_shuffle();
        if (strcmp(words[1], "code") == 0)
            write_copies();
        else
            printf("%lx %lx\n", in_exec, in_machine);
    }
    return dl_iterate_phdr(write_old_bodies, NULL);
}
