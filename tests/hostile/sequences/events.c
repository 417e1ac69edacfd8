/* epoll. A cookie is the address of the model's record of its registration. */
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "sequence.h"

#define CAPACITY 64

static struct registration {
    const struct description *epoll, *file;
    int fd;
    uint32_t events;
    bool has_ended, is_spent;
    unsigned last_batch;
} registrations[CAPACITY];
static size_t registration_count;

/* A second one is rare, since the first one's events on it mostly end in a stop. */
void open_epoll(void) {
    if (!pick_descriptor(KIND(EPOLL)).file || one_in(&dice, 4))
        note_opened(epoll_create1(0), EPOLL, 0);
}

void open_counter(void) {
    note_opened(eventfd(roll(&dice, 2), EFD_NONBLOCK), COUNTER, 0);
}

static void end_registration(struct descriptor epoll, struct descriptor target) {
    for (struct registration *each = registrations; each < registrations + registration_count;
         each++)
        each->has_ended |=
            each->epoll == epoll.file && each->file == target.file && each->fd == target.fd;
}

void register_file(void) {
    struct descriptor epoll = pick_descriptor(KIND(EPOLL)), target = pick_descriptor(KIND(COUNTER));
    struct registration *added = &registrations[registration_count];
    uint32_t events = ONE_OF(EPOLLIN, EPOLLOUT, EPOLLIN | EPOLLOUT);
    struct epoll_event event = {events | ONE_OF(0, 0, EPOLLONESHOT, EPOLLET), {added}};
    if (epoll_ctl(epoll.fd, EPOLL_CTL_ADD, target.fd, &event) < 0 &&
        epoll_ctl(epoll.fd, EPOLL_CTL_MOD, target.fd, &event) < 0)
        return;
    require(epoll.file && target.file, "a closed descriptor stays closed");
    end_registration(epoll, target);
    *added = (struct registration){epoll.file, target.file, target.fd, event.events};
    registration_count++;
}

/* A program frees what the cookie points to, whatever the result. */
void unregister_file(void) {
    struct descriptor epoll = pick_descriptor(KIND(EPOLL)), target = pick_descriptor(KIND(COUNTER));
    epoll_ctl(epoll.fd, EPOLL_CTL_DEL, target.fd, NULL);
    end_registration(epoll, target);
}

static void check_event(const struct description *epoll, struct epoll_event event, unsigned batch) {
    uint64_t offset = event.data.u64 - (uint64_t)registrations;
    struct registration *found = event.data.ptr;
    require(offset < registration_count * sizeof *found && offset % sizeof *found == 0 &&
                found->epoll == epoll,
            "an event has a cookie of its epoll");
    require(!found->has_ended, "no event follows DEL or MOD");
    require(found->file->references > 0, "no event follows the last close");
    require(found->last_batch != batch, "an event comes once in a batch");
    require(!found->is_spent, "a one-shot event comes once");
    require(event.events && !(event.events & ~(found->events | EPOLLERR | EPOLLHUP)),
            "an event is one that was asked for");
    found->last_batch = batch;
    found->is_spent = found->events & EPOLLONESHOT;
}

void wait_for_events(void) {
    static unsigned batch;
    struct descriptor epoll = pick_descriptor(KIND(EPOLL));
    struct epoll_event events[8];
    int count = epoll_wait(epoll.fd, events, ONE_OF(1, 2, COUNT_OF(events), COUNT_OF(events)), 0);
    batch++;
    for (int i = 0; i < count; i++)
        check_event(epoll.file, events[i], batch);
}
