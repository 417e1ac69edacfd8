/* The first entry into a new enclave, and into a new thread. */
#include "boundary/arena.h"
#include "boundary/enclu.h"
#include "boundary/hooks.h"
#include "boundary/ocall.h"
#include "cpu/cpu.h"
#include "files/descriptors.h"
#include "image/catalog.h"
#include "memory/memory.h"
#include "memory/pages.h"
#include "process/load.h"
#include "process/spawn.h"
#include "signals/signals.h"
#include "threads/lifecycle.h"

#define START_STRINGS_LIMIT 0x1000000
#define SMALLEST_STACK_LIMIT 0x20000

static void learn_identity(const struct untrusted_boot *boot) {
    struct sgx_report report;
    enclu_report(&report, NULL, NULL);
    enclave.xfrm = report.body.attributes.xfrm;
    enclave.debug = report.body.attributes.flags & ATTRIBUTE_DEBUG;
    enclave.trace = enclave.debug && boot->flags & BOOT_TRACE;
    enclave.has_debugger = enclave.debug && boot->flags & BOOT_DEBUGGER;
    if (enclave.xfrm & ~(uint64_t)ALLOWED_XFRM)
        abort_enclave("the enclave was given vector state that the runtime cannot save");

    require_untrusted_range(boot->process, sizeof *enclave.untrusted_process);
    enclave.untrusted_process = (struct untrusted_process *)boot->process;
    enclave.highest_processor = (uint16_t)boot->highest_processor;
    enclave.has_tsc = boot->clock.tsc != 0;
    enclave.untrusted_image = boot->image;
    enclave.untrusted_blob_table = boot->blob_table;
}

static struct start_strings receive_strings(const struct untrusted_boot *boot) {
    if (boot->strings_size > START_STRINGS_LIMIT)
        abort_enclave("the arguments and the environment are too long");
    require_untrusted_range(boot->strings, boot->strings_size);
    struct start_strings strings = {arena_require(boot->strings_size + 1), boot->strings_size,
                                    boot->argument_count, boot->environment_count};
    copy_from_untrusted(strings.bytes, boot->strings, strings.size);
    size_t count = 0;
    for (size_t offset = 0; offset < strings.size; offset++)
        count += !strings.bytes[offset];
    if ((strings.size && strings.bytes[strings.size - 1]) || strings.argument_count > count ||
        strings.environment_count != count - strings.argument_count)
        abort_enclave("the host miscounted the arguments or the environment");
    return strings;
}

static void create_first_process(const struct untrusted_boot *boot) {
    struct process *process = arena_require(sizeof *process);
    *process =
        (struct process){.users = {.real = (uint32_t)boot->uid, .effective = (uint32_t)boot->euid},
                         .groups = {.real = (uint32_t)boot->gid, .effective = (uint32_t)boot->egid},
                         .first_stack_limit = larger(boot->stack_limit, SMALLEST_STACK_LIMIT),
                         .memory = address_space_create(),
                         .signals = signal_actions_create(boot->ignored_signals)};
    random_fill(process->family_key, sizeof process->family_key);
    thread_become_only(process, NULL);
    catalog_start();

    char directory[PATH_MAX] = {};
    if (boot->working_directory_size && boot->working_directory_size < sizeof directory) {
        require_untrusted_range(boot->working_directory, boot->working_directory_size);
        copy_from_untrusted(directory, boot->working_directory, boot->working_directory_size);
    }
    process->files = files_create(directory[0] == '/' ? directory : "");
    files_note_standard_streams(boot->open_streams);
    if (process->files->has_stored_files) /* which must be written back before the process ends */
        ocall(OCALL_RELAY_FATAL_SIGNALS, 0, 0, 0);
    if (policy_seals_pipes())
        ocall(OCALL_PIPES_START, 0, 0, 0);
}

static void boot_program(const struct untrusted_boot *boot) {
    arena_start();
    create_first_process(boot);
    const char *path = (const char *)MANIFEST_BASE + manifest()->program_path;
    struct start_strings strings = receive_strings(boot);
    policy_filter_start_strings(&strings, path);
    current_process()->runs_starter = policy()->starter_settings;
    if (current_process()->runs_starter)
        path = STARTER_PATH;

    const struct catalog_entry *entry = NULL;
    struct program program;
    long error = files_find_code(AT_FDCWD, path, true, &entry, NULL);
    if (!error)
        error = entry ? program_prepare(&program, entry, path, &strings) : -ENOENT;
    if (error)
        abort_enclave("%s cannot be started (errno %d); build the image again", path, (int)-error);
    program_start(&program, path, &strings);
}

void boot_main(uint64_t untrusted_thread, uint64_t untrusted_boot) {
    struct thread *thread = current_thread();
    /* The host chose this page's bytes, and XSAVE leaves parts of its header as they are. */
    memset(saved_vector_state(thread), 0, VECTOR_STATE_LIMIT);
    ocall_attach(untrusted_thread);

    struct untrusted_boot boot;
    require_untrusted_range(untrusted_boot, sizeof boot);
    copy_from_untrusted(&boot, untrusted_boot, sizeof boot);
    thread->signals.mask = thread->signals.host_mask = boot.signal_mask;
    learn_identity(&boot);
    cpu_start(&boot);
    pages_start();
    if (boot.kind == BOOT_PROGRAM)
        boot_program(&boot);
    else
        boot_child(&boot);
    return_to_program();
}

void thread_main(uint64_t untrusted_thread) {
    ocall_attach(untrusted_thread);
    thread_begin();
    return_to_program();
}
