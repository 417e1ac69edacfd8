/* The file behind a mapping, if it is not the image's. All parts of the mapping share one record.
 *
 * A host file that is mapped privately has a view: the host's own mapping of it, from which pages
 * are copied in as they are touched. A spare descriptor would do too, but closing that would drop
 * the program's POSIX locks. A copy of measured code has one only to keep its inode in use. */
#pragma once
#include "memory/mapping_tree.h"

struct source {
    uint32_t references;
    uint64_t untrusted_view, view_offset, view_size;
    uint64_t file_id; /* of the open file that the view was made from */
    char path[];      /* empty if it is not known */
};

struct source *source_create(const char *path);
/* These two take NULL too. Hold the address space's lock, unless the source is new. */
struct source *source_hold(struct source *source);
void source_release(struct source *source);

/* Each returns 0 or the host's errno. */
long source_open_view(struct source *source, int fd, uint64_t offset, uint64_t size);
long source_extend_view(struct source *source, uint64_t end_offset);

static inline bool has_view(const struct mapping *mapping) {
    return mapping->kind == MAPPING_COPIED && mapping->source->untrusted_view;
}

/* Copies whole pages of the mapping, and returns how many bytes: fewer at the end of the file. */
size_t source_read(const struct mapping *mapping, uint64_t start, uint64_t end, uint8_t *buffer);
