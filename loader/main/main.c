/* The untrusted loader: the first bytes of every image. It builds the enclave and serves it. Start
 * reading at loader_main. The folders are layers, and each uses only those before it: base,
 * platform, sim, enclave, host, serve, audit, main. */
#include "main/main.h"

#include <linux/auxvec.h>
#include <linux/fcntl.h>

#include "enclave/boot.h"
#include "enclave/build.h"
#include "enclave/image_policy.h"
#include "enclave/relocation.h"
#include "enclave/settings.h"
#include "host/device.h"
#include "host/made_files.h"
#include "host/signals.h"
#include "host/stats.h"
#include "host/store.h"
#include "host/temporary_folder.h"
#include "host/temporary_ways.h"
#include "platform/hardware.h"
#include "serve/entry_loop.h"
#include "serve/interposer.h"
#include "serve/process/mailboxes.h"
#include "serve/process/positions.h"
#include "serve/process/process.h"
#include "serve/thread_lifecycle.h"
#include "sim/sim.h"

static backend_starter *const backend_starters[] = {
    [BACKEND_HARDWARE] = start_hardware_backend,
    [BACKEND_SIM] = start_sim_backend,
    [BACKEND_STRICT] = start_strict_backend,
};

static void open_hidden(enum hidden_handle handle, const char *path, const char *fallback_path) {
    long result = host_syscall(__NR_open, path, O_RDONLY | O_CLOEXEC);
    if (result < 0) {
        result = host_syscall(__NR_open, fallback_path, O_RDONLY | O_CLOEXEC);
    }
    if (result >= 0) {
        result = hidden_adopt(handle, (int)result);
    }
    if (result < 0) {
        fail("%s: cannot open it: %s; an image must be readable as well as executable",
             fallback_path, error_text(result));
    }
}

/* Opens and reads the image, and returns the program's arguments. The image is normally the
 * loader's own file; a bare loader runs the one that its first argument names. */
static char **open_image(char **arguments) {
    const char *path = (const char *)auxiliary_value(AT_EXECFN);
    open_hidden(HIDDEN_LOADER, "/proc/self/exe", path);
    arguments += arguments[0] != NULL;
    if (file_is_bare_loader(hidden_descriptor(HIDDEN_LOADER))) {
        if (!arguments[0]) {
            fail("%s: this is the loader alone; name an image as its first argument", path);
        }
        path = *arguments++;
        open_hidden(HIDDEN_IMAGE, path, path);
    }
    image_read(image_descriptor(), path);
    if (image.trailer.flags & IMAGE_THIN) {
        store_open(path);
    }
    return arguments;
}

int loader_main(int argument_count, char **arguments, char **environment) {
    loader_move_out_of_range(arguments, environment);
    boot_note_inherited_signals();
    struct host_thread *thread = thread_create_first();
    if (environment_value(KEEPER_VARIABLE)) {
        image.name = KEEPER_NAME; /* for messages, since it reads no image */
        settings_read(environment);
        platform_start(backend_starters[settings.backend], relay_signal);
        return device_run_keeper();
    }
    bool is_exec_child = argument_count > 0 && handover_accept(thread);
    if (is_exec_child) {
        image_read(image_descriptor(), arguments[0]);
    } else {
        note_run_start();
        arguments = open_image(arguments);
        stats_open();
        positions_create();
        mailboxes_create();
        mailbox_claim(thread->process);
    }
    settings_read(environment);
    platform_start(backend_starters[settings.backend], relay_signal);
    platform_thread_start(thread->platform_area, thread);
    if (hidden_descriptor(HIDDEN_IMAGE) < 0) { /* Linux lets nobody write to a running program */
        platform_declare_constant_file(image.bytes, image.trailer.file_size);
    }
    enclave_reserve();
    enclave_build(device_open(), store_map_blob);
    image_policy_find();
    if (is_exec_child) {
        temporary_folder_join();
    } else {
        temporary_folder_create();
        temporary_ways_create();
        channel_reserve_descriptors();
    }
    const struct untrusted_boot *boot =
        is_exec_child ? boot_for_child(BOOT_EXEC_CHILD) : prepare_boot(arguments, environment);
    catch_fatal_signals(thread->process, boot->ignored_signals);
    thread_enter_at_start(thread, boot);
    thread_run(thread);
}
