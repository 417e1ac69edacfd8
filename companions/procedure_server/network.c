/* The observer's policy allows connections, which the library's own did not. What came over one
 * would not be in the trace, so this takes the place of the C library's function. */
#include <errno.h>
#include <sys/socket.h>

[[gnu::visibility("default")]] int socket(int, int, int) {
    errno = EACCES;
    return -1;
}
