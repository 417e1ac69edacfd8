/* The program of a split library's image. It gives each lane of the queue a thread, which answers
 * one request after another. docs/internals/libraries.md has the design. */
#include <stdlib.h>
#include <unistd.h>

#include "abi/library.h"
#include "library_server/gates.h"
#include "library_server/library.h"
#include "library_server/link.h"
#include "library_server/pkcs11.h"

struct session {
    uint32_t lane, misses;
    struct message request, answer;
    struct call call;
    bool is_over;
};

static bool is_served[LANE_COUNT] = {[CONTROL_LANE] = true};
/* The host must not get the library's destructors run twice, or a fork in the middle of them. */
static bool is_changing_process;
/* In an image that shuffles, where only a system call counts towards the next shuffle. */
static bool counts_requests;

static void *serve(void *lane);

static enum verdict open_lane(uint32_t lane) {
    if (lane >= LANE_COUNT)
        return MALFORMED;
    __builtin_ia32_lfence(); /* the host chose the index */
    if (__atomic_exchange_n(&is_served[lane], true, __ATOMIC_SEQ_CST))
        return MALFORMED;
    gate_prepare(lane);
    if (start_thread(serve, lane))
        return ACCEPTED;
    __atomic_store_n(&is_served[lane], false, __ATOMIC_SEQ_CST);
    return NO_THREAD;
}

/* The forking thread's own server thread forks, so the child keeps its thread-local state. Returns
 * whether this is the parent, which answers. */
static bool fork_for(struct session *session) {
    int child = -1;
    if (!__atomic_exchange_n(&is_changing_process, true, __ATOMIC_SEQ_CST)) {
        pkcs11_hold_calls();
        child = link_fork();
        pkcs11_release_calls(child == 0);
        __atomic_store_n(&is_changing_process, false, __ATOMIC_SEQ_CST);
    }
    if (child < 0)
        message_fail(&session->answer, NO_FORK);
    message_put_number(&session->answer, (uint32_t)child);
    if (child)
        return true;
    memset(is_served, 0, sizeof is_served);
    is_served[session->lane = FORKING_LANE] = true;
    gates_forget();
    gate_prepare(FORKING_LANE);
    if (open_lane(CONTROL_LANE))
        stop("the library's server cannot start a thread after a fork");
    return false;
}

[[noreturn]] static void end_process(void) {
    if (!gates_close())
        stop("a call was still in the library at the program's end, so its destructors did not "
             "run; let every call return first");
    exit(0);
}

/* Returns whether there is an answer to send. */
static bool obey_control(struct session *session, uint32_t command) {
    struct message *request = &session->request, *answer = &session->answer;
    if (command == COMMAND_IDENTIFY)
        message_put(answer, interface->id, sizeof interface->id);
    else if (command == COMMAND_OPEN_LANE)
        message_fail(answer, open_lane(message_take_number(request)));
    else if (command == COMMAND_TAKE_STDERR)
        message_fail(answer, link_take_stderr() ? ACCEPTED : MALFORMED);
    else if (command == COMMAND_EXIT &&
             !__atomic_exchange_n(&is_changing_process, true, __ATOMIC_SEQ_CST))
        end_process();
    else
        message_fail(answer, MALFORMED);
    return true;
}

static bool obey_caller(struct session *session, uint32_t command) {
    if (command == COMMAND_FORK)
        return fork_for(session);
    gate_enter(session->lane);
    if (command == COMMAND_CLOSE_LANE) {
        __atomic_store_n(&is_served[session->lane], false, __ATOMIC_SEQ_CST);
        session->is_over = true;
        return true;
    }
    library_serve(&session->call, command, &session->request, &session->answer);
    gate_leave(session->lane);
    return true;
}

static void answer_one(struct session *session) {
    struct message *request = &session->request, *answer = &session->answer;
    struct lane_end end = link_lane(session->lane, &session->misses);
    lane_receive(&end, request);
    if (counts_requests)
        getpid();
    uint32_t command = begin_answer(&session->call, request, answer);
    if (!request->failure &&
        !(session->lane == CONTROL_LANE ? obey_control : obey_caller)(session, command))
        return;
    end_answer(&session->call, request, answer);
    lane_send(&end, answer);
}

static void *serve(void *lane) {
    struct session session = {.lane = (uint32_t)(uintptr_t)lane};
    while (!session.is_over)
        answer_one(&session);
    message_free(&session.request);
    message_free(&session.answer);
    call_free(&session.call);
    return NULL;
}

int main(int argument_count, char **) {
    counts_requests = argument_count > 1;
    link_open();
    library_load(LIBRARY_INTERFACE_PATH);
    serve((void *)CONTROL_LANE);
}
