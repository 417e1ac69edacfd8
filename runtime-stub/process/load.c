#include "process/load.h"

#include <linux/auxvec.h>
#include <linux/prctl.h>

#include "boundary/arena.h"
#include "boundary/report.h"
#include "boundary/vector_state.h"
#include "cpu/cpu.h"
#include "files/files.h"
#include "image/blob.h"
#include "marshal/forward.h"
#include "marshal/program_memory.h"
#include "memory/memory.h"
#include "state/process.h"

#include <linux/fcntl.h>

#define SCRIPT_DEPTH_LIMIT 5
#define HWCAP2_FSGSBASE 0x2
#define CLOCK_TICKS 100
#define SIGNAL_FRAME_LIMIT 3632
#define SGX1_STACK_LIMIT 0x800000

static Elf64_Phdr segment_of(const struct elf_file *file, unsigned index) {
    Elf64_Phdr segment;
    blob_read(&file->entry->content, file->header.e_phoff + index * sizeof segment, &segment,
              sizeof segment);
    return segment;
}

static bool find_segment(const struct elf_file *file, uint32_t type, Elf64_Phdr *segment) {
    for (unsigned i = 0; i < file->header.e_phnum; i++)
        if ((*segment = segment_of(file, i)).p_type == type)
            return true;
    return false;
}

static bool open_elf(struct elf_file *file, const struct catalog_entry *entry) {
    const Elf64_Ehdr *header = &file->header;
    Elf64_Phdr first;
    file->entry = entry;
    blob_read(&entry->content, 0, &file->header, sizeof file->header);
    return !memcmp(header->e_ident, ELFMAG, SELFMAG) && header->e_ident[EI_CLASS] == ELFCLASS64 &&
           header->e_machine == EM_X86_64 &&
           (header->e_type == ET_EXEC || header->e_type == ET_DYN) &&
           header->e_phentsize == sizeof(Elf64_Phdr) && find_segment(file, PT_LOAD, &first);
}

static long find_interpreter(const char *path, const struct catalog_entry **entry) {
    long error = files_find_code(AT_FDCWD, path, true, entry, NULL);
    return error ? error : *entry ? 0 : -EACCES;
}

long program_prepare(struct program *program, const struct catalog_entry *entry, const char *path,
                     struct start_strings *strings) {
    char names[2][SCRIPT_LINE_SIZE];
    *program = (struct program){};
    for (int depth = 0; !open_elf(&program->executable, entry); depth++) {
        char *interpreter = names[depth % 2];
        long error =
            depth < SCRIPT_DEPTH_LIMIT ? script_prepare(entry, path, interpreter, strings) : -ELOOP;
        if (!error)
            error = find_interpreter(interpreter, &entry);
        if (error)
            return error;
        path = interpreter;
    }

    Elf64_Phdr segment;
    if (!find_segment(&program->executable, PT_INTERP, &segment))
        return 0;
    char linker[PATH_MAX] = {};
    blob_read(&entry->content, segment.p_offset, linker, smaller(segment.p_filesz, PATH_MAX - 1));
    program->linker_is_libc = starts_with(last_component(linker), "ld-musl");
    long error = find_interpreter(linker, &entry);
    return error ? error : open_elf(&program->interpreter, entry) ? 0 : -ELIBBAD;
}

static uint64_t require_memory(long result) {
    if (is_error(result))
        abort_enclave("the program does not fit in the enclave's memory (errno %d)", (int)-result);
    return (uint64_t)result;
}

static void map_segment(const struct elf_file *file, const Elf64_Phdr *segment, uint64_t bias) {
    int rights = (segment->p_flags & PF_R ? PROT_READ : 0) |
                 (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                 (segment->p_flags & PF_X ? PROT_EXEC : 0);
    uint64_t start = align_down(bias + segment->p_vaddr, PAGE_SIZE);
    uint64_t file_end = bias + segment->p_vaddr + segment->p_filesz;
    uint64_t zeros = segment->p_filesz ? align_up(file_end, PAGE_SIZE) : start;
    uint64_t end = align_up(bias + segment->p_vaddr + segment->p_memsz, PAGE_SIZE);
    if (zeros > start)
        require_memory(memory_map(start, zeros - start, rights, MAP_FIXED, file->entry,
                                  align_down(segment->p_offset, PAGE_SIZE)));
    if (zeros > file_end && segment->p_memsz > segment->p_filesz)
        copy_to_program(file_end, (uint8_t[PAGE_SIZE]){}, zeros - file_end);
    if (end > zeros)
        require_memory(memory_map(zeros, end - zeros, rights, MAP_FIXED, NULL, 0));
}

struct placement {
    uint64_t bias, start, end;
    uint64_t program_headers;
};

/* As the dynamic linker would: the whole span first, so that the trampolines find their room. */
static struct placement map_elf(const struct elf_file *file, bool is_executable) {
    uint64_t low = UINT64_MAX, high = 0, alignment = PAGE_SIZE, offset = 0, headers = 0;
    for (unsigned i = 0; i < file->header.e_phnum; i++) {
        Elf64_Phdr segment = segment_of(file, i);
        if (segment.p_type != PT_LOAD)
            continue;
        if (segment.p_vaddr < low)
            offset = align_down(segment.p_offset, PAGE_SIZE);
        if (file->header.e_phoff - segment.p_offset < segment.p_filesz)
            headers = segment.p_vaddr + (file->header.e_phoff - segment.p_offset);
        low = smaller(low, align_down(segment.p_vaddr, PAGE_SIZE));
        high = larger(high, align_up(segment.p_vaddr + segment.p_memsz, PAGE_SIZE));
        if (!(segment.p_align & (segment.p_align - 1)))
            alignment = larger(alignment, segment.p_align);
    }
    bool is_fixed = file->header.e_type == ET_EXEC;
    uint64_t start = is_fixed        ? low
                     : is_executable ? memory_random_place(high - low, alignment)
                                     : 0;
    start = require_memory(memory_map(start, high - low, PROT_NONE,
                                      is_fixed ? MAP_FIXED_NOREPLACE : 0, file->entry, offset));
    for (unsigned i = 0; i < file->header.e_phnum; i++) {
        Elf64_Phdr segment = segment_of(file, i);
        if (segment.p_type == PT_LOAD)
            map_segment(file, &segment, start - low);
    }
    return (struct placement){start - low, start, start + (high - low), start - low + headers};
}

static uint64_t push(uint64_t *top, const void *bytes, size_t size) {
    *top -= size;
    require_memory(copy_to_program(*top, bytes, size));
    return *top;
}

static uint64_t map_stack(const struct program *program, uint64_t used_size) {
    Elf64_Phdr stack;
    int rights = PROT_READ | PROT_WRITE;
    if (find_segment(&program->executable, PT_GNU_STACK, &stack) && stack.p_flags & PF_X &&
        policy_allows_generated_code())
        rights |= PROT_EXEC;
    uint64_t limit = soft_limit(RLIMIT_STACK, current_process()->first_stack_limit);
    return require_memory(
        memory_map_stack(used_size, is_sgx1() ? smaller(limit, SGX1_STACK_LIMIT) : limit, rights));
}

/* argc, then the pointers to the arguments and to the environment, each list ended by NULL. */
static void push_string_lists(uint64_t *top, const struct start_strings *strings, size_t words) {
    struct process *process = current_process();
    uint64_t *list = arena_require(words * sizeof *list), *next = list;
    size_t offset = 0;
    *next++ = strings->argument_count;
    for (size_t i = 0; i < strings->argument_count + strings->environment_count; i++) {
        next[i + (i >= strings->argument_count)] = process->arguments_start + offset;
        offset += strlen(strings->bytes + offset) + 1;
        if (i < strings->argument_count)
            process->arguments_end = process->arguments_start + offset;
    }
    push(top, list, words * sizeof *list);
    arena_free(list);
}

static uint64_t build_stack(const struct program *program, const char *path,
                            const struct start_strings *strings, struct placement executable,
                            uint64_t linker_base) {
    struct process *process = current_process();
    size_t words = strings->argument_count + strings->environment_count + 3;
    uint64_t top = map_stack(program, strings->size + words * sizeof(uint64_t)) - sizeof(uint64_t);
    uint64_t name = push(&top, path, strlen(path) + 1);
    process->environment_end = top;
    process->arguments_start = push(&top, strings->bytes, strings->size);

    uint64_t random[2] = {random_word(), random_word()};
    top = align_down(top - random_word() % PAGE_SIZE, 16);
    uint64_t platform = push(&top, "x86_64", sizeof "x86_64");
    uint64_t random_bytes = push(&top, random, sizeof random);
    struct context features = {.registers[RAX] = 1};
    emulate_cpuid(&features);
    process->users.saved = process->users.effective;
    process->groups.saved = process->groups.effective;
    const uint64_t auxiliary[][2] = {
        {AT_MINSIGSTKSZ, SIGNAL_FRAME_LIMIT},
        {AT_HWCAP, features.registers[RDX]},
        {AT_PAGESZ, PAGE_SIZE},
        {AT_CLKTCK, CLOCK_TICKS},
        {AT_PHDR, executable.program_headers},
        {AT_PHENT, sizeof(Elf64_Phdr)},
        {AT_PHNUM, program->executable.header.e_phnum},
        {AT_BASE, linker_base},
        {AT_FLAGS, 0},
        {AT_ENTRY, executable.bias + program->executable.header.e_entry},
        {AT_UID, process->users.real},
        {AT_EUID, process->users.effective},
        {AT_GID, process->groups.real},
        {AT_EGID, process->groups.effective},
        {AT_SECURE, 0},
        {AT_RANDOM, random_bytes},
        {AT_HWCAP2, HWCAP2_FSGSBASE},
        {AT_EXECFN, name},
        {AT_PLATFORM, platform},
        {AT_NULL, 0},
    };
    top = align_down(top, 16) - words % 2 * sizeof(uint64_t);
    process->auxiliary_vector = push(&top, auxiliary, sizeof auxiliary);
    process->auxiliary_vector_size = sizeof auxiliary;
    push_string_lists(&top, strings, words);
    return top;
}

void program_start(const struct program *program, const char *path, struct start_strings *strings) {
    struct process *process = current_process();
    struct thread *thread = current_thread();
    struct placement executable = map_elf(&program->executable, true), linker = {};
    uint64_t entry_point = executable.bias + program->executable.header.e_entry;
    if (program->interpreter.entry) {
        linker = map_elf(&program->interpreter, false);
        entry_point = linker.bias + program->interpreter.header.e_entry;
    }
    process->executable = program->executable.entry;
    process->linker_start = linker.start;
    process->linker_end = linker.end;
    process->linker_is_libc = program->linker_is_libc;
    uint64_t stack_pointer = build_stack(program, path, strings, executable, linker.bias);
    arena_free(strings->bytes);

    char name[16] = {};
    format(name, sizeof name, "%s", last_component(path));
    host_call(__NR_prctl, PR_SET_NAME, (uint64_t)name);
    thread->context = (struct context){
        .registers[RSP] = stack_pointer, .rflags = FLAGS_INITIAL, .rip = entry_point};
    thread->gs_base = 0;
    set_fs_base(0);
    vector_state_reset(thread);
}
