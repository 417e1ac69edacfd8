#include "serve/refusals.h"

#include <linux/fcntl.h>
#include <linux/limits.h>

#include "base/sockets.h"
#include "enclave/image_policy.h"
#include "host/made_files.h"

#define SHOWN_SUBJECT_LIMIT 400
#define IPV4_IN_IPV6 "\0\0\0\0\0\0\0\0\0\0\xff\xff"

#define READ_REMEDY                                                                                \
    "to allow it, add to the manifest: [files] trusted = [\"%s\"] (or absent; or allowed, if the " \
    "host may choose what it holds)"
#define INCLUDE_REMEDY "it is not measured: build the image with --include %s"
#define ORIGIN_REMEDY                                                                              \
    "no measured program or library has its bytes: build the image with --include and the file "   \
    "or archive that they come from"

/* The remedy is to put the subject in the key's list, or without a subject to set the key to true.
 */
struct wording {
    const char *kind;   /* for the learning log */
    const char *action; /* "refused ACTION SUBJECT" */
    const char *table, *key;
    const char *remedy; /* another one, as a pattern for the subject */
};

static const struct wording wordings[] = {
    [REFUSED_GENERATED_CODE] = {"generated", "to run generated code", "code", .key = "generated"},
    [REFUSED_SHARED_MEMORY] = {"shared", "shared memory, which the host can read", "memory",
                               .key = "shared"},
    [REFUSED_SHARING_CHILD] = {"shared",
                               "a new process, which would need a memfd or a shared mapping in the "
                               "host's memory",
                               "memory", .key = "shared"},
    [REFUSED_SIGNAL] = {"signal", "the host's signal", "signals", .key = "allowed"},
    [REFUSED_SYSCALL_GROUP] = {"syscalls", "the system calls for the host's", "syscalls",
                               .key = "allowed"},
    [REFUSED_SYSCALL] = {"syscall", "the system call",
                         .remedy =
                             "to allow it, take \"%s\" out of the manifest's [syscalls] denied"},
    [REFUSED_READ] = {"read", "to read", .remedy = READ_REMEDY},
    [REFUSED_LOOK] = {"look", "to read", .remedy = READ_REMEDY},
    [REFUSED_WRITE] = {"write", "to change", "files", .key = "allowed"},
    [REFUSED_RELATIVE_PATH] = {"relative", "a relative path",
                               .remedy = "it starts at /, so set the manifest's working_directory"},
    [REFUSED_CODE] = {"code", "to load code from", .remedy = INCLUDE_REMEDY},
    [REFUSED_EXEC] = {"exec", "to execute", .remedy = INCLUDE_REMEDY},
    [REFUSED_LISTEN] = {"listen", "to listen on", "network", .key = "listen"},
    [REFUSED_CONNECT] = {"connect", "to connect to", "network", .key = "connect"},
    [REFUSED_ARGUMENT] = {"argument", "the argument", "arguments", .key = "allowed"},
};
/* A file that the run made has another name in the next run, so its path is no advice. */
static const struct wording made_code = {"made", "to load code from", .remedy = ORIGIN_REMEDY};
static const struct wording made_program = {"made", "to execute", .remedy = ORIGIN_REMEDY};
static const struct wording nameless_code = {"made", "to load code from a file without a path",
                                             .remedy = ORIGIN_REMEDY};

/* What /proc holds cannot be measured, and a process has another number in the next run. */
static const struct wording read_of_proc = {"read", "to read", "files", .key = "allowed"};
static const struct wording read_of_process = {
    "read", "to read",
    .remedy = "to allow it, add to the manifest: [files] allowed = [\"/proc/\"]"};

static const char signal_names[][7] = {
    "",     "HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1",
    "SEGV", "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN",
    "TTOU", "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "IO",   "PWR",  "SYS",
};

static const char *const group_names[] = {
    [GROUP_QUEUES] = "queues",
    [GROUP_SEMAPHORES] = "semaphores",
    [GROUP_KEYRINGS] = "keyrings",
    [GROUP_ADMINISTRATION] = "administration",
};

static bool spell_endpoint(char *text, size_t capacity, const struct endpoint *endpoint) {
    const uint8_t *bytes = endpoint->address;
    switch (endpoint->family) {
    case AF_UNIX:
        return format(text, capacity, "unix:%s", endpoint->name);
    case AF_NETLINK:
        return format(text, capacity, "netlink");
    case AF_PACKET:
        return format(text, capacity, "packet");
    case AF_VSOCK:
        return format(text, capacity, "vsock");
    case AF_INET6:
        break;
    default:
        return false;
    }
    if (memcmp(bytes, IPV4_IN_IPV6, sizeof IPV4_IN_IPV6 - 1) == 0)
        return format(text, capacity, "%u.%u.%u.%u:%u", bytes[12], bytes[13], bytes[14], bytes[15],
                      endpoint->port);
    size_t length = 0;
    for (size_t i = 0; i < sizeof endpoint->address; i += 2)
        length += format(text + length, capacity - length, "%c%x", i ? ':' : '[',
                         bytes[i] << 8 | bytes[i + 1]);
    return format(text + length, capacity - length, "]:%u", endpoint->port);
}

/* Spells the subject as a manifest does. False if it has no spelling, so that only `true` in place
 * of the list can allow it. */
static bool spell(char *text, size_t capacity, enum refusal cause, const void *subject,
                  size_t size) {
    if (cause == REFUSED_LISTEN || cause == REFUSED_CONNECT) {
        struct endpoint endpoint = {};
        memcpy(&endpoint, subject, MIN(size, sizeof endpoint));
        return spell_endpoint(text, capacity, &endpoint);
    }
    if (cause == REFUSED_SYSCALL_GROUP)
        return format(text, capacity, "%s", group_names[*(const enum syscall_group *)subject]);
    if (cause == REFUSED_SIGNAL) {
        unsigned signal = *(const unsigned *)subject;
        return signal < COUNT_OF(signal_names)
                   ? format(text, capacity, "SIG%s", signal_names[signal])
                   : format(text, capacity, "SIG%u", signal);
    }
    format(text, capacity, "%.*s", (int)size, (const char *)subject);
    return true;
}

/* Keeps a process that tries again and again from filling stderr or the log. */
static bool was_said_lately(const char *kind, const char *subject) {
    static uint64_t recent[64], said_count;
    uint64_t digest = (uintptr_t)kind ^ (uint64_t)host_syscall(__NR_getpid) << 40;
    for (; *subject; subject++)
        digest = (digest ^ (uint8_t)*subject) * 0x100000001b3; /* FNV-1a */
    for (size_t i = 0; i < COUNT_OF(recent); i++)
        if (__atomic_load_n(&recent[i], __ATOMIC_RELAXED) == digest)
            return true;
    size_t oldest = __atomic_fetch_add(&said_count, 1, __ATOMIC_RELAXED) % COUNT_OF(recent);
    __atomic_store_n(&recent[oldest], digest, __ATOMIC_RELAXED);
    return false;
}

/* The log is opened each time, so that the program never meets its descriptor. */
long append_to_log(const char *log, const void *record, size_t size) {
    long fd = host_syscall(__NR_open, log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return fd;
    long written = host_syscall(__NR_write, fd, record, size);
    host_syscall(__NR_close, fd);
    return MIN(written, 0);
}

static void log_use(const char *kind, const char *subject) {
    char record[PATH_MAX + 32];
    size_t size = format(record, sizeof record, "%s", kind) + 1;
    size += format(record + size, sizeof record - size, "%s", subject) + 1;
    if (append_to_log(learning_log(), record, size) < 0)
        message("cannot write to %s, so this is left out: %s %s", learning_log(), kind, subject);
}

/* As inside a TOML string, which also keeps a terminal's escapes out of the line. */
static void escape(char *buffer, size_t capacity, const char *text) {
    size_t length = 0;
    for (buffer[0] = '\0'; *text && length + sizeof "\\u0000" < capacity; text++) {
        uint8_t byte = *text;
        if (byte < ' ' || byte == 0x7f)
            length += format(buffer + length, capacity - length, "\\u%04x", byte);
        else
            length += format(buffer + length, capacity - length, "%s%c",
                             byte == '"' || byte == '\\' ? "\\" : "", byte);
    }
}

static void say(const struct wording *wording, const char *subject, bool has_subject) {
    char shown[SHOWN_SUBJECT_LIMIT], remedy[128], advice[SHOWN_SUBJECT_LIMIT + 128];
    if (!wording->remedy)
        format(remedy, sizeof remedy, "to allow it, add to the manifest: [%s] %s = %s",
               wording->table, wording->key, has_subject ? "[\"%s\"]" : "true");
    escape(shown, sizeof shown, subject);
    format(advice, sizeof advice, wording->remedy ?: remedy, shown);
    message("refused %s%s%s; %s", wording->action, shown[0] ? " " : "", shown, advice);
}

static bool has_number_as_name(const char *path) {
    for (; *path; path++)
        if (path[0] == '/' && path[1] >= '0' && path[1] <= '9')
            return true;
    return false;
}

/* NULL if there is nothing to say. */
static const struct wording *wording_for(enum refusal cause, const char *subject) {
    bool is_code = cause == REFUSED_CODE || cause == REFUSED_NAMESAKE || cause == REFUSED_EXEC;
    if (is_code && !subject[0])
        return &nameless_code;
    if (is_code && run_made(subject))
        return cause == REFUSED_EXEC ? &made_program : &made_code;
    if (cause == REFUSED_READ && starts_with(subject, "/proc/"))
        return has_number_as_name(subject) ? &read_of_process : &read_of_proc;
    return cause == REFUSED_NAMESAKE ? NULL : &wordings[cause];
}

void report_refusal(enum refusal cause, const void *subject, size_t size) {
    if (cause == REFUSED_LOOK && !*learning_log())
        cause = REFUSED_READ; /* they have the same words, which are said once */
    char text[PATH_MAX] = "";
    bool has_subject = subject && spell(text, sizeof text, cause, subject, size);
    const struct wording *wording = wording_for(cause, text);
    if (!wording || was_said_lately(wording->kind, text))
        return;
    if (*learning_log())
        log_use(wording->kind, text);
    else
        say(wording, text, has_subject);
}

static const char *const verdict_words[] = {
    [WRONG_KEY - NO_KEY_YET] = "does not decrypt: it was written under another key; use the key, "
                               "or the signer, application name and machine, that wrote it",
    [WRONG_KEY_OR_DAMAGED - NO_KEY_YET] =
        "does not decrypt: it is of format 1, and has another key or is damaged; try the key that "
        "wrote it, and then a backup",
    [NEWER_KEY - NO_KEY_YET] = "does not decrypt: a later application.version wrote it, or a "
                               "processor with other microcode; use that version, on that machine",
    [NEWER_FORMAT - NO_KEY_YET] =
        "has a later format than this image reads; build it with a later sgxrewrite",
    [NOT_ENCRYPTED - NO_KEY_YET] = "is not encrypted, or has lost its header; put plain files in "
                                   "with `sgxrewrite encrypt` or through an image",
    [MISPLACED - NO_KEY_YET] =
        "was not written under this name: it was moved outside the enclave (format 1 binds the "
        "whole path), or a .sgxrwenc file above it is missing or damaged; put it back",
    [DAMAGED - NO_KEY_YET] =
        "is damaged: it was changed outside the enclave; keep it, and restore a backup",
};

void report_verdict(enum verdict verdict, const char *path) {
    const struct path_rule *rule = rule_for(path);
    if (verdict != NO_KEY_YET)
        message("%s %s", path, verdict_words[verdict - NO_KEY_YET]);
    else if (rule)
        message("%s/ has no key yet; write 16 bytes to /dev/attestation/keys/%s first",
                rule_path(rule), rule_key_name(rule));
}
