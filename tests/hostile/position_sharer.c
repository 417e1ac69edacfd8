/* Shares two open files with a child, and meets the liar before its last write to the first. With
 * an argument, it has seen the child's write by then. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "meeting.h"

int main(int count, char **words) {
    int first = open("first", O_RDWR | O_CREAT, 0600);
    open("second", O_RDWR | O_CREAT, 0600);
    write(first, "before ", 7);
    if (!fork())
        _exit(write(first, "child ", 6) != 6);
    wait(NULL);
    if (count > 1)
        lseek(first, 0, SEEK_CUR);
    lseek(MEETING_DESCRIPTOR, 0, SEEK_SET);
    write(first, "after", 5);
    char text[32] = "";
    pread(first, text, sizeof text - 1, 0);
    puts(text);
}
