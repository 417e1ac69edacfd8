/* Operations on a thread's own descriptors. */
#include "tester.h"

#include <sys/uio.h>

struct handle *random_file(void) {
    struct handle *file = &files[below(FILES)];
    while (!file->is_open)
        open_file(file);
    return file;
}

void close_both(struct handle *handle) {
    if (handle->is_open)
        BOTH(close(handle->fd[side]));
    handle->is_open = false;
}

struct stat plain_status(int fd) {
    struct stat status;
    REQUIRE(!fstat(fd, &status));
    return status;
}

void same_status(const struct stat status[2]) {
    BOTH(status[side].st_mode);
    BOTH(status[side].st_nlink);
    if (!S_ISDIR(status[PLAIN].st_mode))
        BOTH(status[side].st_size);
}

/* Of a large file's middle, which is nearly all a hole, it compares only samples. */
void same_content(const struct handle *file) {
    for (long offset = 0, count = 1; count > 0; offset += count) {
        if (offset > 2 * MIB && offset < 54 * MIB)
            offset += 9 * MIB;
        count = BOTH(pread(file->fd[side], buffers[side], MOST_BYTES, offset));
        same_bytes(buffers[PLAIN], buffers[TESTED], count);
    }
}

static void split(struct iovec parts[2][3], long size) {
    long first = below(size + 1), second = below(size - first + 1);
    EACH_SIDE {
        parts[side][0] = (struct iovec){buffers[side], first};
        parts[side][1] = (struct iovec){buffers[side] + first, second};
        parts[side][2] = (struct iovec){buffers[side] + first + second, size - first - second};
    }
}

static void read_some(void) {
    struct handle *file = random_file();
    long offset = random_offset(file->fd[PLAIN]), size = random_size(), way = below(6);
    struct iovec parts[2][3];
    split(parts, size);
    const char *names[] = {"read", "readv", "preadv", "pread", "pread", "pread"};
    note("%s file %td, %ld bytes at %ld", names[way], file - files, size, offset);
    long count = way == 0   ? BOTH(read(file->fd[side], buffers[side], size))
                 : way == 1 ? BOTH(readv(file->fd[side], parts[side], 3))
                 : way == 2 ? BOTH(preadv(file->fd[side], parts[side], 3, offset))
                            : BOTH(pread(file->fd[side], buffers[side], size, offset));
    same_bytes(buffers[PLAIN], buffers[TESTED], count);
}

static void write_some(void) {
    struct handle *file = random_file();
    long offset = random_offset(file->fd[PLAIN]), size = random_size(), way = below(7);
    struct iovec parts[2][3];
    split(parts, size);
    one_in(20) ? (void)memset(buffers[PLAIN], 0, size) : fill_randomly(buffers[PLAIN], size);
    memcpy(buffers[TESTED], buffers[PLAIN], size);
    const char *names[] = {"write", "writev", "pwritev", "pwritev2", "pwrite", "pwrite", "pwrite"};
    note("%s file %td, %ld bytes at %ld", names[way], file - files, size, offset);
    way == 0   ? BOTH(write(file->fd[side], buffers[side], size))
    : way == 1 ? BOTH(writev(file->fd[side], parts[side], 3))
    : way == 2 ? BOTH(pwritev(file->fd[side], parts[side], 3, offset))
    : way == 3 ? BOTH(pwritev2(file->fd[side], parts[side], 3, -1, 0))
               : BOTH(pwrite(file->fd[side], buffers[side], size, offset));
}

static void seek(void) {
    struct handle *file = random_file();
    long whence = PICK(SEEK_SET, SEEK_CUR, SEEK_END);
    long offset = whence == SEEK_SET ? random_offset(file->fd[PLAIN]) : below(9000) - 6000;
    note("lseek file %td, %ld from %ld", file - files, offset, whence);
    BOTH(lseek(file->fd[side], offset, whence));
}

static void resize(void) {
    struct handle *file = random_file();
    long size = one_in(10) ? 0 : random_offset(file->fd[PLAIN]);
    note("ftruncate file %td to %ld", file - files, size);
    BOTH(ftruncate(file->fd[side], size));
}

static void allocate(void) {
    struct handle *file = random_file();
    long punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    long mode = PICK(0, FALLOC_FL_KEEP_SIZE, punch, punch, punch);
    long offset = random_offset(file->fd[PLAIN]), size = random_size();
    if (mode == punch && one_in(20))
        size += 64 * MIB;
    note("fallocate file %td, mode %ld, %ld bytes at %ld", file - files, mode, size, offset);
    BOTH(fallocate(file->fd[side], mode, offset, size));
}

static void copy_range(void) {
    struct handle *from = random_file(), *to = random_file();
    off_t source = random_offset(from->fd[PLAIN]), target = random_offset(to->fd[PLAIN]);
    off_t sources[] = {source, source}, targets[] = {target, target};
    long size = random_size();
    bool from_position = one_in(4), to_position = one_in(4);
    note("copy_file_range %ld bytes, file %td at %ld to file %td at %ld", size, from - files,
         from_position ? -1 : source, to - files, to_position ? -1 : target);
    long copied[2] = {0, 0}, count;
    /* A count may be short, so the tested side goes on until it has copied as much. */
    EACH_SIDE {
        do {
            count =
                or_error(copy_file_range(from->fd[side], from_position ? NULL : &sources[side],
                                         to->fd[side], to_position ? NULL : &targets[side],
                                         copied[side] ? copied[PLAIN] - copied[side] : size, 0));
            copied[side] = count < 0 ? count : copied[side] + count;
        } while (count > 0 && copied[side] < copied[PLAIN]);
    }
    same_result("copy_file_range", copied[PLAIN], copied[TESTED]);
    BOTH(sources[side]);
    BOTH(targets[side]);
}

static void sync_file(void) {
    struct handle *file = random_file();
    int (*call)(int) = one_in(2) ? fsync : fdatasync;
    note("sync file %td", file - files);
    BOTH(call(file->fd[side]));
}

static void describe(void) {
    struct handle *file = random_file();
    struct stat status[2];
    note("fstat file %td", file - files);
    BOTH(fstat(file->fd[side], &status[side]));
    same_status(status);
    BOTH(lseek(file->fd[side], 0, SEEK_CUR));
    BOTH(fcntl(file->fd[side], F_GETFL) & (O_ACCMODE | O_APPEND | O_DSYNC));
}

static void switch_appending(void) {
    struct handle *file = random_file();
    int flags = one_in(3) ? O_APPEND : 0;
    note("F_SETFL file %td, %#o", file - files, flags);
    BOTH(fcntl(file->fd[side], F_SETFL, flags));
}

static void duplicate(void) {
    struct handle *from = random_file(), *to = &files[below(FILES)];
    note("dup file %td as file %td", from - files, to - files);
    if (to->is_open)
        OPEN_BOTH(to, dup2(from->fd[side], to->fd[side]));
    else
        OPEN_BOTH(to, dup(from->fd[side]));
}

static void close_file(void) {
    struct handle *file = &files[below(FILES)];
    note("close file %td", file - files);
    close_both(file);
}

static void read_all(void) {
    struct handle *file = random_file();
    note("read all of file %td", file - files);
    same_content(file);
}

const struct operation content_operations[] = {
    {read_some, 130},
    {write_some, 170},
    {seek, 25},
    {resize, 35},
    {allocate, 30},
    {copy_range, 25},
    {sync_file, 15},
    {switch_appending, 5},
    {describe, 20},
    {duplicate, 10},
    {read_all, 10},
    {close_file, 30},
    {},
};
