/* A sequence is a few random steps. Each makes real calls, and holds their answers to a model of
 * what the program has been told so far. Any call may fail, unless a rule says that it must not. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "../dice.h"
#include "protocol.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PAGE 4096UL

extern struct dice dice;

#define ONE_OF(...) ((const long[]){__VA_ARGS__}[roll(&dice, COUNT_OF(((long[]){__VA_ARGS__})))])

/* Both tell the loader. After a broken rule the model is of no more use, so `require` ends the
 * sequence. */
void expect(bool holds, const char *rule);
void require(bool holds, const char *rule);

/* descriptors.c */

enum kind { PLAIN, TRUSTED, ENCRYPTED, MEMFD, COUNTER, EPOLL };
#define KIND(kind) (1U << (kind))
#define ANY_KIND (~0U)

/* What open makes and dup shares. */
struct description {
    enum kind kind;
    int references;
    int name; /* of an encrypted file or a memfd; see secrets.c */
};

struct descriptor {
    int fd;
    struct description *file;
};

/* Enters the result of a call that makes a descriptor, if it has succeeded. */
void note_opened(int fd, enum kind kind, int name);
/* A random open descriptor of one of these kinds. Its file is NULL if there is none. */
struct descriptor pick_descriptor(unsigned kinds);

void begin_descriptors(void);
void open_plain(void), open_trusted(void), read_trusted(void), use_plain(void);
void close_one(void), close_stream(void), duplicate(void), redirect(void), use_closed(void);

/* secrets.c */
void open_encrypted(void), open_memfd(void), write_secret(void), send_secret(void);
void read_secret(void), write_and_read_back(void), resize_secret(void);
void rename_encrypted(void), unlink_encrypted(void), stat_encrypted(void);
void map_encrypted(void), use_mapping(void), unmap_encrypted(void);

/* events.c */
void open_epoll(void), open_counter(void), register_file(void), unregister_file(void);
void wait_for_events(void);

/* ranges.c */
void prepare_segment(void);
void map_private(void), map_shared(void), map_over(void), attach_segment(void);
void detach_segment(void), remap_range(void), unmap_range(void), protect_range(void);
void advise_range(void);

/* ids.c */
void begin_ids(void);
void change_ids(void), unshare_nothing(void);

/* children.c */
void begin_children(void);
void fork_child(void), vfork_child(void), reap_child(void);
