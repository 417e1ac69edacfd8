/* The position and the status flags of an open file, which a new process shares with its parent.
 * The host carries them as a sealed record, so it can withhold a change but cannot make one. */
#include "boundary/ocall.h"
#include "cpu/cpu.h"
#include "files/calls.h"

struct position_state {
    uint64_t version, position, flags;
};

static_assert(sizeof(struct position_state) == sizeof((struct position_record){}.content));

void position_acquire(struct file *file) {
    lock_acquire(&file->position_lock);
    if (!file->position_slot)
        return;
    struct position_record record;
    struct position_state state;
    ocall_exchange(OCALL_POSITION_LOCK, file->position_slot, 0, NULL, 0, &record, sizeof record);
    struct cipher_context context = {.key = file->position_key, .nonce = record.nonce};
    if (!aead_decrypt(&context, &state, record.content, sizeof state, (uint8_t *)record.tag) ||
        state.version < file->position_version)
        abort_enclave("the host gave a false or an older position for a shared open file");
    file->position_version = state.version;
    file->position = state.position;
    file->flags = (int)state.flags;
}

void position_release(struct file *file) {
    if (file->position_slot) {
        struct position_record record;
        struct position_state state = {++file->position_version, file->position, file->flags};
        random_fill(record.nonce, sizeof record.nonce);
        struct cipher_context context = {.key = file->position_key, .nonce = record.nonce};
        aead_encrypt(&context, record.content, &state, sizeof state, (uint8_t *)record.tag);
        ocall_exchange(OCALL_POSITION_UNLOCK, file->position_slot, 0, &record, sizeof record, NULL,
                       0);
    }
    lock_release(&file->position_lock);
}

uint64_t position_refresh(struct file *file) {
    position_acquire(file);
    uint64_t position = file->position;
    position_release(file);
    return position;
}

bool position_share(struct file *file) {
    /* Devices and made-up files, which cannot be mapped, have no content to share a place in. */
    if (file->position_slot || !file->operations->map)
        return true;
    position_acquire(file);
    if (!file->position_slot) { /* another thread's vfork child may have come first */
        random_fill(file->position_key, sizeof file->position_key);
        long slot = ocall(OCALL_POSITION_CREATE, 0, 0, 0);
        file->position_slot = slot < 0 ? 0 : slot;
    }
    position_release(file);
    return file->position_slot;
}
