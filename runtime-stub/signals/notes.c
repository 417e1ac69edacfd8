/* A signal for another process goes with a note, sealed under the family's key, which the host
 * carries. Its receiver makes a record of it. */
#include "boundary/locking.h"
#include "boundary/ocall.h"
#include "cpu/cpu.h"
#include "crypto/crypto.h"
#include "signals/sources.h"

struct note_content {
    uint8_t info[SENT_INFO_SIZE];
    uint64_t token;
};

static_assert(sizeof(struct note_content) == sizeof((struct signal_note){}.content));

static struct cipher_context context_of(const struct signal_note *note, uint8_t key[AES_KEY_SIZE]) {
    derive_key(key, AES_KEY_SIZE, current_process()->family_key, FAMILY_KEY_SIZE,
               "sgxrewrite signal note 1", NULL, 0);
    return (struct cipher_context){key, note->nonce, note, offsetof(struct signal_note, nonce)};
}

long post_signal_note(const siginfo_t *info, int target, int tid, uint64_t token) {
    struct signal_note note = {.ticket = ocall(OCALL_NOTE_TICKET, 0, 0, 0),
                               .target = target,
                               .tid = tid,
                               .signal = info->si_signo};
    __atomic_fetch_max(&signal_sources()->latest_ticket, note.ticket, __ATOMIC_RELAXED);
    struct note_content content = {.token = token};
    memcpy(content.info, info, sizeof content.info);
    random_fill(note.nonce, sizeof note.nonce);
    uint8_t key[AES_KEY_SIZE];
    struct cipher_context context = context_of(&note, key);
    aead_encrypt(&context, note.content, &content, sizeof content, (uint8_t *)note.tag);
    return ocall_exchange(OCALL_NOTE_POST, 0, 0, &note, sizeof note, NULL, 0);
}

/* The notes of one lane come in the order of their tickets, so none counts twice. */
static bool is_first_sight(struct signal_sources *sources, uint64_t ticket) {
    uint64_t *latest = &sources->lanes[ticket % TICKET_LANES];
    if (ticket <= larger(*latest, sources->ticket_floor))
        return false;
    *latest = ticket;
    __atomic_fetch_max(&sources->latest_ticket, ticket, __ATOMIC_RELAXED);
    return true;
}

static void accept_note(struct signal_sources *sources, const struct signal_note *note) {
    const struct process *process = current_process();
    struct note_content content;
    uint8_t key[AES_KEY_SIZE];
    struct cipher_context context = context_of(note, key);
    if (!aead_decrypt(&context, &content, note->content, sizeof content, (uint8_t *)note->tag))
        abort_enclave("the host forged a signal of the program's own");
    /* Who is in a process group is the host's word. */
    bool is_ours =
        note->target <= 0 || note->target == process->pid || note->target == process->pid_in_parent;
    if (!is_ours || !is_first_sight(sources, note->ticket))
        return;
    siginfo_t info = own_signal_info(0, 0);
    memcpy(&info, content.info, sizeof content.info);
    /* A pid namespace hides the sender, and gives the first thread another id. */
    bool is_from_outside = note->target > 0 && note->target != process->pid;
    info.si_pid = is_from_outside ? 0 : info.si_pid;
    add_expected_signal(&info, is_from_outside ? ANY_THREAD : (int)note->tid, content.token);
}

void collect_signal_notes(void) {
    struct signal_sources *sources = signal_sources();
    struct signal_note note;
    SCOPED_LOCK(&sources->lock);
    for (long left = 2; left > 1;)
        if ((left = ocall_exchange(OCALL_NOTE_TAKE, 0, 0, NULL, 0, &note, sizeof note)))
            accept_note(sources, &note);
}
