/* A transfer moves in pieces, each under its queue's lock, and waits between them without it. A
 * writer puts in the zeros before the records, and a reader takes out the records before the zeros.
 * So a process that is killed half-way leaves only spare zeros, which the next reader drops. */
#include "serve/pipes/transfer.h"

#include <linux/limits.h>
#include <linux/poll.h>
#include <linux/time_types.h>

#include "host/syscall_window.h"
#include "serve/interposer.h"
#include "serve/pipes/zeros.h"
#include "serve/process/family_lock.h"

/* Results of an attempt, beside a piece's size and an errno. */
enum { END_OF_FILE = -1000, TRY_AGAIN, QUEUE_IS_FULL };

#define LARGEST_PIECE 0x100000
#define NANOSECONDS 1000000000LL
#define FULL_QUEUE_PAUSE (NANOSECONDS / 1000)
/* A fork interrupts the other threads only until they have left the enclave, which must not cut
 * a write short. Whatever needs the call to end keeps on. */
#define INTERRUPTS_TO_OUTLAST 8

static bool has_signal(const struct host_thread *thread) {
    return thread->shared->signals_queued != thread->shared->signals_taken;
}

static bool peeks(const struct pipe_request *request) {
    return request->end.pipe->type && !request->writes && request->flags & MSG_PEEK;
}

static long attempt_write(const struct pipe_request *request, struct queue_view view, size_t done) {
    size_t size = request->size - done;
    bool is_atomic = request->is_datagram || (!request->end.pipe->type && size <= PIPE_BUF);
    long room = MIN(queue_make_room(view), MOST_ZEROS);
    bool fits = room >= (is_atomic ? (long)size : 1);
    if (!fits && (queue_is_empty(view) || (is_atomic && size > MOST_ZEROS))) {
        return -EMSGSIZE;
    }
    if (!fits && !events_now(request->fd, 0)) {
        return QUEUE_IS_FULL; /* unless the reader is gone, which the kernel must report */
    }
    size = is_atomic || !fits ? size : MIN(size, (size_t)MIN(room, LARGEST_PIECE));
    struct socket_message message = done ? (struct socket_message){} : request->message;
    view.queue->unfinished++;
    long result = move_zeros(request, size, &message, done ? MSG_NOSIGNAL : 0);
    view.queue->unfinished -= result < 0;
    return fits || result < 0 ? result : -EPIPE;
}

static long read_without_records(const struct pipe_request *request, struct queue_view view) {
    struct pipe_request plain = *request;
    plain.flags = 0;
    long result = move_zeros(&plain, MOST_ZEROS, &(struct socket_message){}, 0);
    if (result > 0 && !view.queue->unfinished) {
        message("dropped %ld bytes that were written to an encrypted pipe from outside the program",
                result);
    }
    return result > 0 ? TRY_AGAIN : result ?: END_OF_FILE;
}

static long attempt_read(const struct pipe_request *request, struct queue_view view, size_t done) {
    if (queue_is_empty(view)) {
        return read_without_records(request, view);
    }
    size_t size = MIN(MIN(request->size - done, MOST_ZEROS), queue_state(view)->waiting);
    if (!request->end.pipe->type) {
        return (long)size;
    }
    /* The kernel knows of a socket's errors, and stops a read at descriptors or credentials. */
    long result = move_zeros(request, size, &(struct socket_message){}, MSG_PEEK);
    if (request->is_datagram) {
        return result < 0 ? result : (long)size;
    }
    return result ?: END_OF_FILE;
}

/* With a piece, it keeps the lock. */
static long attempt(struct host_thread *thread, const struct pipe_request *request,
                    struct pipe_transfer *transfer) {
    struct pipe_progress *progress = &thread->pipe;
    struct queue_view view = pipe_queue(request->end, request->writes);
    if (!family_lock_acquire(thread, &view.queue->lock, !progress->done)) {
        return OCALL_NOT_STARTED;
    }
    pipe_note_use(request->end.pipe);
    long size = (request->writes ? attempt_write : attempt_read)(request, view, progress->done);
    if (size < 0) {
        family_lock_release(thread, &view.queue->lock);
        return size;
    }
    const struct queue_state *state = queue_state(view);
    transfer->records = (uint64_t)view.room + (request->writes ? state->tail : state->head);
    transfer->cursor = state->cursors[request->writes];
    progress->lock = &view.queue->lock;
    progress->size = size;
    progress->of = (typeof(progress->of)){request->end.pipe, request->end.side, request->writes,
                                          peeks(request)};
    return size;
}

/* In nanoseconds, or 0 if there is none. */
static int64_t socket_timeout(const struct pipe_request *request) {
    struct __kernel_old_timeval time = {};
    uint32_t size = sizeof time;
    if (request->end.pipe->type) {
        host_syscall(__NR_getsockopt, request->fd, SOL_SOCKET,
                     request->writes ? SO_SNDTIMEO : SO_RCVTIMEO, &time, &size);
    }
    return MIN(time.tv_sec, INT32_MAX) * NANOSECONDS + time.tv_usec * 1000;
}

struct wait {
    bool has_begun, has_timeout, is_shut_down;
    int64_t left; /* in nanoseconds */
    unsigned interrupts;
};

/* Returns TRY_AGAIN, or the call's result. */
static long await(struct host_thread *thread, const struct pipe_request *request, bool is_full,
                  struct wait *wait) {
    bool had_begun = wait->has_begun;
    if (!had_begun) {
        int64_t timeout = socket_timeout(request);
        *wait = (struct wait){true, timeout != 0, .left = timeout ?: INT64_MAX};
    }
    if (wait->is_shut_down || wait->left <= 0) {
        return wait->is_shut_down ? END_OF_FILE : -EAGAIN;
    }
    /* poll does not tell the writer of a full socket that its reader has shut down. */
    bool must_look_again = request->writes && request->end.pipe->type;
    int64_t span = MIN(wait->left, is_full           ? FULL_QUEUE_PAUSE
                                   : must_look_again ? NANOSECONDS
                                                     : INT64_MAX);
    struct __kernel_timespec time = {span / NANOSECONDS, span % NANOSECONDS};
    struct pollfd entry = {request->fd, request->writes ? POLLOUT : POLLIN | POLLRDHUP, 0};
    const uint64_t arguments[6] = {(uint64_t)&entry, !is_full,
                                   span == INT64_MAX ? 0 : (uint64_t)&time};
    long result = wait_for_pipe(thread, arguments);
    if (wait->has_timeout) {
        wait->left -= span - (time.tv_sec * NANOSECONDS + time.tv_nsec);
    }
    wait->is_shut_down = entry.revents & POLLRDHUP;
    if (result >= 0) {
        return TRY_AGAIN;
    }
    if (has_signal(thread) && (had_begun || result != OCALL_NOT_STARTED)) {
        return wait->has_timeout ? -EINTR : OCALL_RESTARTABLE;
    }
    thread->interrupted = false;
    bool goes_on = thread->pipe.done && wait->interrupts++ < INTERRUPTS_TO_OUTLAST;
    return goes_on ? TRY_AGAIN : OCALL_NOT_STARTED;
}

static long refusal_of(const struct pipe_request *request) {
    bool is_socket = request->end.pipe->type;
    if (request->size && request->data < LOWEST_PAGE) {
        return -EFAULT;
    }
    if (is_socket && request->flags & MSG_OOB) {
        return -EOPNOTSUPP;
    }
    if (request->end.pipe->type != SOCK_SEQPACKET && request->is_datagram && request->writes &&
        request->message.name && request->message.name_size) {
        message("an encrypted socket pair cannot send to another address; use a socket of its own");
        return -EISCONN;
    }
    return 0;
}

static long next_piece(struct host_thread *thread, const struct pipe_request *request,
                       struct pipe_transfer *transfer) {
    struct wait wait = {};
    long result = refusal_of(request) ?: TRY_AGAIN;
    while (result == TRY_AGAIN) {
        result = attempt(thread, request, transfer);
        if (result != -EAGAIN && result != QUEUE_IS_FULL) {
            continue;
        }
        result = request->may_wait ? await(thread, request, result != -EAGAIN, &wait) : -EAGAIN;
        /* Another thread may have closed the descriptor, and its number have a new meaning. */
        struct sealed_end end = result == TRY_AGAIN ? pipe_find(request->fd) : request->end;
        result = end.pipe == request->end.pipe && end.side == request->end.side ? result : -EBADF;
    }
    return result == END_OF_FILE ? 0 : result;
}

static bool has_descriptors(const struct socket_message *message) {
    for (size_t at = 0; at < message->control_size;) {
        const struct control_header *header = (const void *)((uint8_t *)message->control + at);
        if (header->type == SCM_RIGHTS) {
            return true;
        }
        at += round_up(header->size, sizeof(uint64_t));
    }
    return message->flags & MSG_CTRUNC;
}

static bool read_goes_on(const struct pipe_request *request, size_t done) {
    if (request->end.pipe->type != SOCK_STREAM || peeks(request)) {
        return false;
    }
    size_t low_water = request->end.pipe->sides[request->end.side].low_water;
    return done < (request->flags & MSG_WAITALL ? request->size : MIN(low_water, request->size));
}

/* The enclave has counted the piece as moved, so this must happen even without the descriptor. */
static void commit_piece(struct pipe_progress *progress, const struct pipe_cursor *cursor) {
    struct sealed_end end = {progress->of.pipe, progress->of.side};
    struct queue_view view = pipe_queue(end, progress->of.writes);
    progress->done += progress->size;
    if (progress->of.writes) {
        queue_add(view, progress->size, cursor);
        view.queue->unfinished--;
    } else if (!progress->of.peeks) {
        view.queue->unfinished++;
        queue_remove(view, progress->size, end.pipe->type > SOCK_STREAM, cursor);
    }
}

/* After commit_piece. Returns whether the call goes on. */
static bool finish_piece(const struct pipe_progress *progress, const struct pipe_request *request) {
    if (request->writes) {
        return progress->done < request->size;
    }
    struct socket_message message = request->message;
    if (move_zeros(request, progress->size, &message, 0) < 0) {
        message = (struct socket_message){};
    }
    pipe_queue(request->end, false).queue->unfinished -= !peeks(request);
    if (read_goes_on(request, progress->done) && !has_descriptors(&message)) {
        return true;
    }
    pipe_request_answer(request, &message);
    return false;
}

void pipe_drop_piece(struct host_thread *thread) {
    if (thread->pipe.lock) {
        family_lock_release(thread, thread->pipe.lock);
    }
    thread->pipe.lock = NULL;
}

static long serve(struct host_thread *thread, struct pipe_transfer *transfer, long error) {
    struct pipe_progress *progress = &thread->pipe;
    struct pipe_request request;
    bool is_transfer = pipe_request_read(&request, transfer);
    if (progress->lock) {
        bool is_same =
            is_transfer && progress->lock == &pipe_queue(request.end, request.writes).queue->lock;
        if (!error) {
            commit_piece(progress, &transfer->cursor);
        }
        bool goes_on = is_same && !error && finish_piece(progress, &request);
        pipe_drop_piece(thread);
        if (!is_same || error) {
            pipe_request_answer(&request, &(struct socket_message){});
        }
        if (!goes_on) {
            return error ?: (long)progress->done;
        }
    } else {
        progress->done = 0;
        if (!request.end.pipe) { /* it was closed, and the staged buffer lacks the bytes */
            return -EBADF;
        }
        if (!is_transfer) {
            return syscall_unless_signalled((long)transfer->number, transfer->arguments,
                                            thread->shared, &thread->interrupted);
        }
        if (has_signal(thread)) {
            return OCALL_NOT_STARTED;
        }
    }
    long result = next_piece(thread, &request, transfer);
    if (progress->lock) {
        return result;
    }
    pipe_request_answer(&request, &(struct socket_message){});
    return (long)progress->done ?: result;
}

long pipe_transfer(struct host_thread *thread, long error) {
    struct pipe_transfer *transfer = staging_of(thread);
    transfer->records = 0;
    thread->pipe.sends_pipe = false; /* a pair leads to the family alone */
    long result = serve(thread, transfer, error);
    thread->interrupted = false; /* the enclave looks for the reason as it comes back */
    return result;
}
