#include "serve/temporary_paths.h"

#include <linux/limits.h>
#include <linux/un.h>

#include "base/sockets.h"
#include "host/temporary_folder.h"
#include "serve/trace/trace_formats.h"

#define CALL_LIMIT 512
#define MOST_PATHS 2
#define MOST_ADDRESSES 32

/* A struct mmsghdr, which starts as a struct msghdr does. */
struct listed_message {
    uint64_t address;
    uint32_t address_size;
    uint64_t rest[6];
};

struct replacements {
    char paths[MOST_PATHS][PATH_MAX];
    struct sockaddr_un addresses[MOST_ADDRESSES];
};

/* The letters of trace_formats.h, or NULL for a call that has no format. */
static const char *letters_of(uint64_t number) {
    static const char *letters[CALL_LIMIT];
    static bool are_listed;
    if (!__atomic_load_n(&are_listed, __ATOMIC_ACQUIRE)) {
        for (size_t i = 0; i < trace_format_count; i++) {
            if (!trace_formats[i].mask && trace_formats[i].number < CALL_LIMIT) {
                letters[trace_formats[i].number] = trace_formats[i].letters;
            }
        }
        __atomic_store_n(&are_listed, true, __ATOMIC_RELEASE);
    }
    return number < CALL_LIMIT ? letters[number] : NULL;
}

static long replace_path(uint64_t *argument, char path[PATH_MAX]) {
    size_t length =
        *argument >= LOWEST_PAGE ? temporary_path_on_host(path, PATH_MAX, (char *)*argument) : 0;
    *argument = length ? (uint64_t)path : *argument;
    return length < PATH_MAX ? 0 : -ENAMETOOLONG;
}

/* A socket's path need not end with a NUL. It is empty for any other address. */
static const char *socket_path(char path[UNIX_PATH_MAX + 1], uint64_t address, uint32_t size) {
    const struct sockaddr_un *socket = (const void *)address;
    size_t start = offsetof(struct sockaddr_un, sun_path);
    bool has_path = address >= LOWEST_PAGE && size > start && socket->sun_family == AF_UNIX;
    format(path, UNIX_PATH_MAX + 1, "%.*s", has_path ? (int)MIN(size - start, UNIX_PATH_MAX) : 0,
           has_path ? socket->sun_path : "");
    return path;
}

/* Adds the names of `path` to the absolute path in `whole`, where the root is empty. */
static void append_names(char whole[PATH_MAX], const char *path) {
    size_t length = strlen(whole);
    for (size_t size = 0; *path; path += size + (path[size] == '/')) {
        for (size = 0; path[size] && path[size] != '/';) {
            size++;
        }
        if (size > 2 || memcmp(path, "..", size) != 0) {
            length += format(whole + length, PATH_MAX - length, "/%.*s", (int)size, path);
        } else if (size == 2 && length) {
            do {
                length--;
            } while (whole[length] != '/');
        }
        whole[length] = '\0';
    }
}

/* The enclave makes the path of a file absolute and normal, but not that of a socket. One that
 * starts in a temporary directory stays as it is, since the host is already there. */
static const char *normal_socket_path(char whole[PATH_MAX], const char *path) {
    if (!path[0]) {
        return path;
    }
    char start[PATH_MAX] = "/";
    if (path[0] != '/' && (host_syscall(__NR_getcwd, start, sizeof start) < 0 ||
                           temporary_path_inside(whole, PATH_MAX, start))) {
        return path;
    }
    whole[0] = '\0';
    append_names(whole, start);
    append_names(whole, path);
    return whole;
}

static long replace_address(uint64_t *address, uint32_t *size, struct sockaddr_un *replacement) {
    char given[UNIX_PATH_MAX + 1], whole[PATH_MAX];
    const char *path = normal_socket_path(whole, socket_path(given, *address, *size));
    replacement->sun_family = AF_UNIX;
    size_t length = temporary_path_on_host(replacement->sun_path, UNIX_PATH_MAX, path);
    if (length) {
        *address = (uint64_t)replacement;
        *size = sizeof *replacement;
    }
    return length < UNIX_PATH_MAX ? 0 : -ENAMETOOLONG;
}

/* Programs pass on the name that their socket says it has. The kernel may have cut it short. */
static void restore_address(const struct sockaddr_un *whole, uint32_t whole_size, void *address,
                            uint32_t *size) {
    char path[UNIX_PATH_MAX + 1];
    struct sockaddr_un restored = {.sun_family = AF_UNIX};
    size_t length = temporary_path_inside(restored.sun_path, UNIX_PATH_MAX,
                                          socket_path(path, (uint64_t)whole, whole_size));
    if (length) {
        whole = &restored;
        whole_size = MIN(offsetof(struct sockaddr_un, sun_path) + length + 1, sizeof restored);
    }
    memcpy(address, whole, MIN(*size, whole_size));
    *size = whole_size;
}

static bool ask_socket_name(long number, const uint64_t *arguments) {
    struct sockaddr_un whole = {};
    uint32_t size = sizeof whole, *room = (uint32_t *)arguments[2];
    if (arguments[1] < LOWEST_PAGE || arguments[2] < LOWEST_PAGE || (int)*room < 0 ||
        host_syscall(number, arguments[0], &whole, &size) < 0 || whole.sun_family != AF_UNIX) {
        return false;
    }
    restore_address(&whole, MIN(size, sizeof whole), (void *)arguments[1], room);
    return true;
}

/* It may shorten the list, as the kernel may. A bad message is an error only if it comes first. */
static long replace_in_messages(struct listed_message *messages, uint64_t *count,
                                struct replacements *kept) {
    for (size_t i = 0, used = 0; i < *count; i++) {
        struct listed_message *message = &messages[i];
        uint64_t asked = message->address;
        long error =
            replace_address(&message->address, &message->address_size, &kept->addresses[used]);
        if (error) {
            *count = i;
            return i ? 0 : error;
        }
        used += message->address != asked;
        *count = used == MOST_ADDRESSES ? i + 1 : *count;
    }
    return 0;
}

static long replace_arguments(uint64_t number, uint64_t *arguments, struct replacements *kept) {
    if ((number == __NR_sendmsg || number == __NR_sendmmsg) && arguments[1] >= LOWEST_PAGE) {
        uint64_t one = 1;
        return replace_in_messages((void *)arguments[1],
                                   number == __NR_sendmsg ? &one : &arguments[2], kept);
    }
    const char *letters = letters_of(number);
    long result = 0;
    for (size_t i = 0, count = 0; letters && letters[i] != ':' && result == 0; i++) {
        if (letters[i] == 'f' && count < MOST_PATHS) {
            result = replace_path(&arguments[i], kept->paths[count++]);
        } else if (letters[i] == 'a') {
            result = replace_address(&arguments[i], (uint32_t *)&arguments[i + 1], kept->addresses);
        }
    }
    return result;
}

long run_with_temporary_paths(struct host_thread *thread, long (*run)(struct host_thread *)) {
    if (!temporary_names.outer) {
        return run(thread);
    }
    uint64_t number = thread->shared->number, *arguments = thread->shared->arguments, asked[6];
    if ((number == __NR_getsockname || number == __NR_getpeername) &&
        ask_socket_name((long)number, arguments)) {
        return 0;
    }
    struct replacements kept;
    memcpy(asked, arguments, sizeof asked);
    long result = replace_arguments(number, arguments, &kept) ?: run(thread);
    memcpy(arguments, asked, sizeof asked);
    return result;
}
