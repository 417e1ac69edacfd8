/* Operations on a thread's own mappings. They outlive the descriptors and names of their files. */
#include "tester.h"

struct mapping {
    char *at[2];
    long offset, size;
    int plain_fd; /* gives the file's size, and keeps nothing open on the tested side */
    ino_t inode;
    bool is_writable, has_stores;
};

static __thread struct mapping mappings[MAPPINGS];

#define MAP_BOTH(addresses, call) (BOTH(((addresses)[side] = (call)) == MAP_FAILED ? -1 : 0) == 0)

static void sync_whole(struct mapping *mapping) {
    note("msync mapping %td", mapping - mappings);
    BOTH(msync(mapping->at[side], mapping->size, MS_SYNC));
    mapping->has_stores = false;
}

/* In an encrypted directory, one mapping's stores reach another only when they are synced. */
static void sync_others(const struct mapping *user, ino_t inode, long offset, long size) {
    for (struct mapping *other = mappings; other < mappings + MAPPINGS; other++)
        if (other != user && other->size && other->has_stores && other->inode == inode &&
            other->offset < offset + size && offset < other->offset + other->size)
            sync_whole(other);
}

static void unmap(struct mapping *mapping) {
    if (!mapping->size)
        return;
    note("munmap mapping %td", mapping - mappings);
    BOTH(munmap(mapping->at[side], mapping->size));
    close(mapping->plain_fd);
    mapping->size = 0;
}

void unmap_all(void) {
    for (int index = 0; index < MAPPINGS; index++)
        unmap(&mappings[index]);
}

static long random_length(void) {
    return PAGE * (1 + below(one_in(6) ? MOST_BYTES / PAGE : 16));
}

static void map_anew(struct mapping *mapping) {
    unmap(mapping);
    struct handle *file = random_file();
    long offset = one_in(2) ? 0 : random_offset(file->fd[PLAIN]) & -PAGE, size = random_length();
    int rights = one_in(5) ? PROT_READ : READ_WRITE;
    note("mmap file %td as mapping %td, %ld bytes at %ld, rights %d", file - files,
         mapping - mappings, size, offset, rights);
    char *at[2];
    if (!MAP_BOTH(at, mmap(NULL, size, rights, MAP_SHARED, file->fd[side], offset)))
        return;
    *mapping = (struct mapping){
        .at = {at[PLAIN], at[TESTED]},
        .offset = offset,
        .size = size,
        .plain_fd = dup(file->fd[PLAIN]),
        .inode = plain_status(file->fd[PLAIN]).st_ino,
        .is_writable = rights == READ_WRITE,
    };
}

static void map(void) {
    map_anew(&mappings[below(MAPPINGS)]);
}

static struct mapping *random_mapping(void) {
    struct mapping *mapping = &mappings[below(MAPPINGS)];
    for (int tries = 1; !mapping->size; tries++) {
        if (tries % 50 == 0) /* every file may be open only to write */
            close_both(random_file());
        map_anew(mapping);
    }
    return mapping;
}

/* A range that the file has now. Past its end, a load may go on to the end of the page. */
static long choose_range(struct mapping *mapping, bool loads, long *start) {
    long end = plain_status(mapping->plain_fd).st_size - mapping->offset;
    end = loads ? (end + PAGE - 1) & -PAGE : end;
    end = end < mapping->size ? end : mapping->size;
    if (end <= 0)
        return 0;
    long size = 1 + random_size();
    size = size < end ? size : end;
    *start = one_in(5) ? end - size : below(end - size + 1);
    long first_page = *start & -PAGE;
    sync_others(mapping, mapping->inode, mapping->offset + first_page, *start + size - first_page);
    return size;
}

static void load(void) {
    struct mapping *mapping = random_mapping();
    long start = 0, size = choose_range(mapping, true, &start);
    note("load from mapping %td, %ld bytes at %ld", mapping - mappings, size, start);
    same_bytes(mapping->at[PLAIN] + start, mapping->at[TESTED] + start, size);
}

static void store(void) {
    struct mapping *mapping = random_mapping();
    if (!mapping->is_writable)
        return load();
    long start = 0, size = choose_range(mapping, false, &start);
    note("store to mapping %td, %ld bytes at %ld", mapping - mappings, size, start);
    fill_randomly(buffers[PLAIN], size);
    EACH_SIDE memcpy(mapping->at[side] + start, buffers[PLAIN], size);
    mapping->has_stores = true;
}

/* The file's system calls take their buffer from a mapping, which may be one of the same file. */
static void write_from_mapping(void) {
    struct mapping *mapping = random_mapping();
    struct handle *file = random_file();
    long start = 0, size = choose_range(mapping, false, &start);
    struct stat status = plain_status(file->fd[PLAIN]);
    long offset = status.st_ino == mapping->inode ? status.st_size : random_offset(file->fd[PLAIN]);
    note("pwrite file %td, %ld bytes at %ld, from mapping %td at %ld", file - files, size, offset,
         mapping - mappings, start);
    BOTH(pwrite(file->fd[side], mapping->at[side] + start, size, offset));
}

static void read_into_mapping(void) {
    struct mapping *mapping = random_mapping();
    struct handle *file = random_file();
    if (!mapping->is_writable || plain_status(file->fd[PLAIN]).st_ino == mapping->inode)
        return load();
    long start = 0, size = choose_range(mapping, false, &start);
    long offset = random_offset(file->fd[PLAIN]);
    note("pread file %td, %ld bytes at %ld, into mapping %td at %ld", file - files, size, offset,
         mapping - mappings, start);
    BOTH(pread(file->fd[side], mapping->at[side] + start, size, offset));
    mapping->has_stores = true;
}

static void sync_part(void) {
    struct mapping *mapping = random_mapping();
    long start = below(mapping->size) & -PAGE, size = 1 + below(mapping->size - start);
    long flags = PICK(MS_SYNC, MS_ASYNC);
    note("msync mapping %td, %ld bytes at %ld, flags %ld", mapping - mappings, size, start, flags);
    BOTH(msync(mapping->at[side] + start, size, flags));
}

/* A part loses its rights first, which splits the mapping for a moment. */
static void protect(void) {
    struct mapping *mapping = random_mapping();
    long start = below(mapping->size) & -PAGE, size = 1 + below(mapping->size - start);
    int rights = one_in(3) ? PROT_READ : READ_WRITE, passing = PICK(PROT_NONE, PROT_READ);
    note("mprotect mapping %td, %ld bytes at %ld to %d, then all to %d", mapping - mappings, size,
         start, passing, rights);
    BOTH(mprotect(mapping->at[side] + start, size, passing));
    if (one_in(3))
        sync_whole(mapping);
    mapping->is_writable =
        !BOTH(mprotect(mapping->at[side], mapping->size, rights)) && rights == READ_WRITE;
    if (!mapping->is_writable)
        BOTH(mprotect(mapping->at[side], mapping->size, PROT_READ));
}

/* What is left on both sides of the gap becomes two mappings. */
static void unmap_part(void) {
    struct mapping *mapping = random_mapping(), *rest = &mappings[below(MAPPINGS)];
    long start = below(mapping->size) & -PAGE;
    long end = start + PAGE + (below(mapping->size - start) & -PAGE);
    if (rest == mapping)
        end = mapping->size;
    else
        unmap(rest);
    note("munmap mapping %td from %ld to %ld, the rest being mapping %td", mapping - mappings,
         start, end, rest - mappings);
    BOTH(munmap(mapping->at[side] + start, end - start));
    if (end < mapping->size) {
        *rest = *mapping;
        rest->plain_fd = dup(mapping->plain_fd);
        rest->offset += end, rest->size -= end;
        EACH_SIDE rest->at[side] += end;
    }
    if (!(mapping->size = start))
        close(mapping->plain_fd);
}

/* An encrypted file's mapping from a read-only descriptor can grow only while the file is open. */
static bool may_grow(const struct mapping *mapping) {
    for (struct handle *file = files; file < files + FILES; file++)
        if (file->is_open && plain_status(file->fd[PLAIN]).st_ino == mapping->inode)
            return true;
    return fcntl(mapping->plain_fd, F_GETFL) & O_RDWR;
}

static void remap(void) {
    struct mapping *mapping = random_mapping();
    long size = random_length();
    if (size > mapping->size && !may_grow(mapping))
        return;
    note("mremap mapping %td from %ld bytes to %ld", mapping - mappings, mapping->size, size);
    REQUIRE(MAP_BOTH(mapping->at, mremap(mapping->at[side], mapping->size, size, MREMAP_MAYMOVE)));
    mapping->size = size;
}

/* Stores to a private mapping stay there, and outlast a write to the file. */
static void map_privately(void) {
    struct handle *file = random_file();
    struct stat status = plain_status(file->fd[PLAIN]);
    long offset = random_offset(file->fd[PLAIN]) % (status.st_size + 1) & -PAGE;
    long length = random_length(), rest = status.st_size - offset;
    long size = rest < length ? rest : length;
    sync_others(NULL, status.st_ino, offset, length);
    note("private mmap of file %td, %ld bytes at %ld", file - files, length, offset);
    char *at[2];
    if (!MAP_BOTH(at, mmap(NULL, length, READ_WRITE, MAP_PRIVATE, file->fd[side], offset)))
        return;
    same_bytes(at[PLAIN], at[TESTED], (size + PAGE - 1) & -PAGE);
    fill_randomly(buffers[PLAIN], size);
    EACH_SIDE memcpy(at[side], buffers[PLAIN], size);
    BOTH(pwrite(file->fd[side], "changed", 7, offset));
    same_bytes(at[PLAIN], at[TESTED], size);
    BOTH(munmap(at[side], length));
}

const struct operation mapping_operations[] = {
    {map, 15},
    {load, 80},
    {store, 80},
    {write_from_mapping, 8},
    {read_into_mapping, 8},
    {sync_part, 12},
    {protect, 12},
    {unmap_part, 10},
    {remap, 12},
    {map_privately, 10},
    {},
};
