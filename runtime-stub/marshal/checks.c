/* The rule for a system call's result, and the checks on the content of its answer. Whatever an
 * honest kernel could not have said ends the enclave. */
#include <linux/fcntl.h>

#include "marshal/call.h"
#include "marshal/hooks.h"

#define CLOSE_ON_EXEC_FLAG 0x40000000 /* MSG_CMSG_CLOEXEC */
#define UTS_NAME_SIZE 65
#define DIRENT_LENGTH_OFFSET 16
#define DIRENT_NAME_OFFSET 18
#define DIRENT64_NAME_OFFSET 19

void require_possible(const struct call *call, bool possible, const char *what) {
    require_possible_answer(possible, "system call", call->number, what);
}

/* Known for the descriptors that programs pass on through an exec. */
static bool may_close_on_exec(const struct call *call) {
    uint64_t number = call->number;
    if (number == __NR_pipe2 || number == __NR_socket || number == __NR_socketpair)
        return call->sent[1] & O_CLOEXEC;
    if (number == __NR_recvmsg || number == __NR_recvmmsg)
        return call->sent[call->signature->truncation_flags] & CLOSE_ON_EXEC_FLAG;
    if (number == __NR_accept4)
        return call->sent[3] & O_CLOEXEC;
    return number != __NR_pipe && number != __NR_accept;
}

void accept_descriptor(const struct call *call, long fd) {
    require_possible(call, fd >= 0 && fd <= LARGEST_INT, "descriptor");
    int lowest = call->number == __NR_fcntl ? (int)call->sent[2] : 0;
    files_note_new_descriptor((int)fd, lowest, may_close_on_exec(call));
}

static int64_t largest_count(const struct call *call, uint64_t capacity) {
    unsigned flags = call->signature->truncation_flags;
    bool may_exceed = flags != NO_ARGUMENT && call->sent[flags] & TRUNCATION_FLAG;
    return may_exceed ? LARGEST_INT : (int64_t)smaller(capacity, INT64_MAX);
}

void check_count(const struct call *call, uint64_t count, uint64_t capacity) {
    require_possible(call, count <= (uint64_t)largest_count(call, capacity), "count");
}

/* The range of a success. Those that depend on the call's arguments are filled in below. */
static const struct answer_rule result_rules[] = {
    [RESULT_ZERO] = {0, 0, 0},
    [RESULT_INT] = {0, LARGEST_INT, 0},
    [RESULT_ANY] = {INT64_MIN, INT64_MAX, 0},
    [RESULT_NEEDED] = {0, LARGEST_INT, 0},
    [RESULT_SIGNED] = {INT32_MIN, INT32_MAX, HAS_NO_ERRNO_RANGE},
    [RESULT_DESCRIPTOR] = {0, LARGEST_INT, 0},
    [RESULT_ERROR] = {1, 0, 0},
};

struct answer_rule rule_for_result(const struct call *call) {
    const struct signature *signature = call->signature;
    struct answer_rule rule = result_rules[signature->result];
    unsigned bound = signature->bound;
    if (signature->result == RESULT_COUNT)
        rule.most = largest_count(call, call->staged[bound].capacity);
    else if (signature->result == RESULT_SIZE)
        rule.most = largest_count(call, call->staged[bound].capacity ?: LARGEST_INT);
    else if (signature->result == RESULT_READY)
        rule.most = largest_count(call, SELECT_SET_COUNT * smaller(call->sent[bound], LARGEST_INT));
    else if (signature->result == RESULT_ARGUMENT)
        rule.least = rule.most = (int64_t)call->sent[bound];

    rule.traits |= signature->infallible ? 0 : MAY_FAIL;
    rule.traits |= call->options & FORWARD_INTERNAL ? 0 : MAY_NOT_START | MAY_BE_CUT_SHORT;
    return rule;
}

/* Each of these checks the runtime's copy of the start of an answer, and returns how much of it is
 * good. `size` is all that is left of the answer, or a chunk of it. `detail` is from the table
 * below. */
typedef size_t content_check(const struct call *call, const uint8_t *bytes, size_t size,
                             size_t detail);

static size_t check_descriptors(const struct call *call, const uint8_t *bytes, size_t size,
                                size_t) {
    for (size_t at = 0; at < size; at += sizeof(int32_t))
        accept_descriptor(call, *(const int32_t *)(bytes + at));
    return size;
}

/* Fields of that size, or with 0 one string, which is no longer than a path. */
static size_t check_strings(const struct call *call, const uint8_t *bytes, size_t size,
                            size_t field_size) {
    for (size_t end = field_size ?: size; end <= size; end += field_size ?: size)
        require_possible(call, bytes[end - 1] == '\0', "string");
    return size;
}

static size_t check_times(const struct call *call, const uint8_t *bytes, size_t size,
                          uint64_t second) {
    for (const int64_t *time = (const int64_t *)bytes; (const uint8_t *)time < bytes + size;
         time += 2)
        require_possible(call, time[0] >= 0 && (uint64_t)time[1] < second, "time");
    return size;
}

/* A name is not empty, ends within its record, and cannot lead out of its directory. */
static size_t check_entries(const struct call *call, const uint8_t *bytes, size_t size,
                            size_t name_offset) {
    size_t at = 0;
    while (size - at > name_offset) {
        size_t length = *(const uint16_t *)(bytes + at + DIRENT_LENGTH_OFFSET);
        if (length > size - at)
            break;
        size_t end = name_offset;
        while (end < length && bytes[at + end] != '\0' && bytes[at + end] != '/')
            end++;
        if (length % 8 || end == name_offset || end == length || bytes[at + end] == '/')
            break;
        at += length;
    }
    /* The loop stops at a record that is bad, or that the chunk cuts off. The next chunk starts
     * with that record, so a chunk without one good record is a lie. */
    require_possible(call, at > 0, "directory entry");
    return at;
}

static const struct {
    content_check *check;
    size_t detail;
} content_checks[] = {
    [CONTENT_DESCRIPTORS] = {check_descriptors, 0},
    [CONTENT_TEXT] = {check_strings, 0},
    [CONTENT_NAMES] = {check_strings, UTS_NAME_SIZE},
    [CONTENT_TIMESPECS] = {check_times, SECOND},
    [CONTENT_TIMEVALS] = {check_times, SECOND / MICROSECOND},
    [CONTENT_DIRENTS] = {check_entries, DIRENT_NAME_OFFSET},
    [CONTENT_DIRENTS64] = {check_entries, DIRENT64_NAME_OFFSET},
};

long collect_checked(const struct call *call, unsigned index, size_t size) {
    alignas(uint64_t) uint8_t chunk[PAGE_SIZE + LARGEST_STRUCTURE];
    enum content content = described(call, index)->content;
    for (size_t done = 0; done < size;) {
        size_t part = smaller(size - done, sizeof chunk);
        copy_from_untrusted(chunk, call->staged[index].untrusted_address + done, part);
        size_t good =
            content_checks[content].check(call, chunk, part, content_checks[content].detail);
        if (write_argument(call, index, done, chunk, good))
            return -EFAULT;
        done += good;
    }
    return 0;
}
