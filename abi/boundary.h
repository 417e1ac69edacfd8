/* How control and data cross between the loader and the enclave.
 *
 * All structures here lie in host memory, 8-aligned, and every field is a 64-bit word. The enclave
 * reads a word once, into its own memory, and checks the copy as its comment says.
 *
 * EENTER: RDI is an entry code and RSI the host thread's `untrusted_thread`. The enclave exits to
 * the address it got in RCX, with the host's RSP and RBP, and every other register scrubbed. */
#pragma once

/* Once per enclave, on slot 0. RDX is the `untrusted_boot`. Before it, every entry is refused.
 * It is refused itself, and so is every later one, if the runtime does not match its hash. */
#define ENTER_START 1
/* On a slot that OCALL_THREAD_START or OCALL_VFORK named; refused on any other. */
#define ENTER_THREAD 2
/* The answer to the OCALL under way; refused if there is none. */
#define ENTER_RETURN 3
/* At CSSA 1, after a fault. The SSA alone says which. The enclave exits at once, writes nothing to
 * the `untrusted_thread`, and the loader then issues ERESUME. Refused if the SSA shows no fault; if
 * that goes on, the loader ends the process by the fault's signal. */
#define ENTER_FAULT 4
/* As ENTER_FAULT, from a host signal handler: asks the thread to look at its signals. */
#define ENTER_INTERRUPT 5
/* As ENTER_START, but the runtime may be hashed with SHA-NI and AVX2. Not in format version 1. */
#define ENTER_START_WITH_SHA 6

/* A refused entry exits with RDI = EXIT_REFUSED and changes nothing. Others exit with RDI = 0. */
#define EXIT_REFUSED 1

/* Results of OCALL_SYSCALL beside the kernel's own, when a signal came. */
#define OCALL_NOT_STARTED (-512) /* the kernel never saw the call */
#define OCALL_RESTARTABLE (-513) /* the kernel would restart it under SA_RESTART */

/* Offsets in `untrusted_thread`, for assembly. */
#define SHARED_SIGNALS_QUEUED 88
#define SHARED_SIGNALS_TAKEN 96

#ifndef __ASSEMBLER__
#include <stdint.h>

/* `run --loader` can put a later loader under an image, so a code keeps its number and meaning. */
enum ocall_code {
    /* System call `number`. Its pointers lie in the staging area. Signals interrupt it. */
    OCALL_SYSCALL = 1,
    /* As OCALL_SYSCALL, for the runtime's own needs: it runs even while signals wait, and it is
     * repeated after EINTR. */
    OCALL_INTERNAL_SYSCALL,
    /* (status): ends the process. */
    OCALL_EXIT,
    /* (signal): ends the process by that signal's default action. */
    OCALL_DIE,
    /* (size): prints the staging area's first bytes as one line on stderr, after "sgxrewrite: ". */
    OCALL_MESSAGE,
    /* (size): as OCALL_MESSAGE, then ends the process with status 125. */
    OCALL_ABORT,
    /* (address, size, rights): RESTRICT_PERMISSIONS. Rights are SECINFO's R, W and X bits. Under
     * SGX1, mprotect. The enclave's EACCEPT checks this and the next two. */
    OCALL_RESTRICT_PAGES,
    /* (address, size, page type): MODIFY_TYPES. */
    OCALL_RETYPE_PAGES,
    /* (address, size): REMOVE_PAGES. */
    OCALL_REMOVE_PAGES,
    /* (TCS address, clone flags, `taken_ids`): starts a host thread that enters with ENTER_THREAD
     * and with the caller's signal mask. Waits until the slot's last thread has left. Returns the
     * thread's id. */
    OCALL_THREAD_START,
    /* (status): ends the host thread, as exit(2) does. */
    OCALL_THREAD_EXIT,
    /* (TCS address, whether it may be left alone outside): gives its thread an ENTER_INTERRUPT if
     * it is inside. Queues no signal. Its OCALL_SYSCALL, under way or next, may end with
     * OCALL_NOT_STARTED. */
    OCALL_THREAD_INTERRUPT,
    /* (signal, enum host_action, SA_NOCLDSTOP and SA_NOCLDWAIT). */
    OCALL_SIGNAL_ACTION,
    /* Does nothing but apply `signal_mask`, as every OCALL does first. */
    OCALL_SIGNAL_MASK,
    /* Fills the staging area with a `clock_sample`, and renews the process's `clock_line`. */
    OCALL_CLOCK,
    /* (leaf, subleaf): fills the staging area with EAX, EBX, ECX and EDX, 32 bits each. */
    OCALL_CPUID,
    /* (stored size, or 0): the staging area holds a blob's root. Returns the host address of the
       stored blob. */
    OCALL_MAP_BLOB,
    /* (close-on-exec, whether it may lie past the soft limit): returns the lowest free descriptor,
     * read-only on an empty regular file, to stand for a file that the enclave serves. */
    OCALL_PLACEHOLDER,

    /* (clone flags, 0, `taken_ids`): a new host process builds the same enclave, enters it with
     * BOOT_FORK_CHILD, and shares a channel with the calling thread. Returns its id. Under
     * CLONE_PIDFD the staging area's first word is the descriptor. */
    OCALL_FORK,
    /* (clone flags, TCS address, `taken_ids`): as OCALL_FORK, but the new process enters this
     * enclave with ENTER_THREAD. Returns once it has ended or made OCALL_EXEC_ENCLAVE or
     * OCALL_EXEC_HOST. */
    OCALL_VFORK,
    /* In a vfork child: builds the same enclave anew and enters it with BOOT_EXEC_CHILD, keeping
     * the channel. Returns only on failure. */
    OCALL_EXEC_ENCLAVE,
    /* The other threads will not run the program again, and the caller's OCALL_EXEC_IN_PLACE
     * follows their end. Until then, OCALL_THREAD_START and OCALL_VFORK may fail. */
    OCALL_EXEC_PREPARE,
    /* Does to the host process what execve would: closes descriptors marked close-on-exec, deletes
     * timers, and makes the caller the thread whose id is the process's. Returns the caller's
     * id. */
    OCALL_EXEC_IN_PLACE,
    /* (directory, flags, host address): execveat, leaving the enclave for good. At the address lie
     * the counts of arguments and of variables, the path, and from the next word those strings. */
    OCALL_EXEC_HOST,
    /* (host address, size): writes or reads exactly that many bytes of the thread's channel.
     * Returns 0 or an errno. Only the enclave's own authentication vouches for the bytes. */
    OCALL_CHANNEL_SEND,
    OCALL_CHANNEL_RECEIVE,
    /* (abandon): closes the channel. To abandon also kills and reaps the child of OCALL_FORK. */
    OCALL_CHANNEL_CLOSE,

    /* (mailbox): as OCALL_SYSCALL, for an exitless call that has had no answer in time. */
    OCALL_EXITLESS_FINISH,

    /* Fills the staging area with the quoting enclave's TARGETINFO. Returns 0 or an errno. */
    OCALL_QUOTE_TARGET,
    /* (host address of a report, capacity): replaces it with its quote. Returns that one's size. */
    OCALL_QUOTE,

    /* (ticket): sleeps while the low half of `lock_word` equals the ticket. May return early. */
    OCALL_LOCK_SLEEP,
    /* Adds 1 to `lock_word`, and wakes all who sleep on it. */
    OCALL_LOCK_WAKE,
    /* (host address of a path, host address of a record, size): appends the record to that file,
     * the log of a learning image. Returns 0 or an errno. Only older images make it. */
    OCALL_LOG_USE,
    /* (host address of six words): makes DEBUGGER_SYSCALL with them, for gdb to catch. */
    OCALL_DEBUGGER,

    /* Returns a number above all that it has returned to any process of the family. Its *lane*, the
     * number modulo TICKET_LANES, has no other ticket that is yet to be posted. */
    OCALL_NOTE_TICKET,
    /* Gives the `signal_note` in the staging area to each process of the family that its signal
     * will reach. Returns how many those are, or EAGAIN if the one process has too many notes. */
    OCALL_NOTE_POST,
    /* Moves this process's note with the lowest ticket to the staging area. Returns how many notes
     * it had, that one included. Until that is 1 or 0, tickets given since do not count. */
    OCALL_NOTE_TAKE,

    /* Returns a new slot for a `position_record`, locked. A new process can use its parent's. */
    OCALL_POSITION_CREATE,
    /* (slot): waits for its lock, and copies its record to the staging area. */
    OCALL_POSITION_LOCK,
    /* (slot): replaces its record with the one in the staging area, and unlocks it. */
    OCALL_POSITION_UNLOCK,
    /* (slot): this enclave has no more use for it. */
    OCALL_POSITION_FORGET,

    /* From now on, in this process and its descendants, a signal that would end it by
     * HOST_ACTION_DEFAULT is queued with its number negated. The enclave answers with OCALL_DIE.
     * That always holds in a process that OCALL_VFORK made, until its exec. */
    OCALL_RELAY_FATAL_SIGNALS,

    /* From now on, the family's new pipes and socket pairs are sealed pipes. */
    OCALL_PIPES_START,
    /* (errno): carries out the `pipe_transfer` in the staging area, as OCALL_SYSCALL would. Returns
     * the size of the next piece, and holds the pipe for it until the OCALL is repeated, with the
     * new cursor or with an errno to drop the piece. After the last piece, `records` is 0. */
    OCALL_PIPE_TRANSFER,
    /* (descriptor): that end, whose `pipe_name` is in the staging area, is to be sent. */
    OCALL_PIPE_SEND,
    /* (descriptor): if it is an end that was sent, returns 1, and its name in the staging area. */
    OCALL_PIPE_RECEIVE,

    /* (enum refusal, host address of the subject or 0, its size): tells the user, or a learning
     * image's log. */
    OCALL_REFUSAL,
    /* (enum verdict, host address of a path): tells the user why that file cannot be read. */
    OCALL_VERDICT,
    /* (number, key): counts a variant of a system call that the table does not have. */
    OCALL_UNKNOWN_VARIANT,
    /* (descriptor): returns 1 if Linux could cut a large send on it short. */
    OCALL_MAY_SEND_LESS,
    /* (descriptor): adds 1 to that eventfd, as the kernel does when an AIO request ends. */
    OCALL_COUNT_EVENT,
    /* (descriptor): if all names in that directory start with RECORD_NAME, syncs it and removes
     * them. Returns 1 if it did. */
    OCALL_CLEAR_DIRECTORY,
    /* (size): returns 1 if the kernel would promise that much private memory. */
    OCALL_WOULD_GRANT,
    /* Returns 1 if the process has the right to raise a hard limit. */
    OCALL_MAY_RAISE_LIMITS,
    OCALL_CODE_COUNT
};

/* An encrypted directory's record, and the start of every other name that its format keeps. */
#define RECORD_NAME ".sgxrwenc"

/* The ids that a new thread or process must not have. Its address may be 0, for none. */
struct taken_ids {
    uint64_t count;
    uint64_t ids[];
};

#define TICKET_LANES 1024

/* Proves that a process of the family sent a signal. The tag covers all the rest. */
struct signal_note {
    uint64_t ticket;
    int64_t target; /* as kill takes it */
    int64_t tid;    /* 0 unless it is for one thread */
    uint64_t signal;
    uint64_t nonce[2], tag[2];
    uint64_t content[5]; /* encrypted */
};

/* The position of an open file that several processes have, sealed under that open file's key. */
struct position_record {
    uint64_t nonce[2], tag[2], content[3];
};

/* A *sealed pipe* is a pipe or socket pair that a locked image has made.
 * The kernel's pipe carries as many zeros as the program wrote, so flow control and readiness stay
 * the kernel's. The loader keeps the bytes themselves, as records. */
#define PIPE_RECORD_SIZE 4096

/* The keys of one end derive from it. The host learns it only if that end is sent over a socket. */
struct pipe_name {
    uint64_t random[2];
    uint64_t type, side; /* both 0 for a pipe; for a pair, its SOCK_ type, and 0 or 1 */
};

/* How far the readers or the writers of one direction have come. All zeros at the start. */
struct pipe_cursor {
    uint64_t
        position;  /* PIPE_RECORD_SIZE for each finished record, plus what is read of the next */
    uint64_t link; /* nonce[0] of the latest record that was begun */
    uint64_t tag[2];
};

/* Followed by up to PIPE_RECORD_SIZE encrypted bytes, padded to a word. The tag covers all else. */
struct pipe_record {
    uint64_t nonce[2];
    uint64_t position, link; /* the writers' cursor before it */
    uint64_t left;           /* bytes from its start to the end of its piece or datagram */
    uint64_t rights;         /* a digest of the descriptors that go with its first byte, or 0 */
    uint64_t tag[2];
};

/* A read or a write, which moves in pieces. Its buffer is staged, but the bytes are left out. */
struct pipe_transfer {
    uint64_t number, arguments[6];
    uint64_t records;          /* where the piece's records lie or go; check that it is outside */
    struct pipe_cursor cursor; /* the shared one; check the tag */
};

enum host_action { HOST_ACTION_DEFAULT, HOST_ACTION_IGNORE, HOST_ACTION_RELAY };

/* SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV and SIGSYS. The host never blocks or ignores these, as
 * the layers below need them. When one is sent by a process it is relayed, and the enclave applies
 * the program's mask and action. */
#define ALWAYS_RELAYED_SIGNALS 0x400004d8ULL

#define SIGNAL_QUEUE_SIZE 8
#define SIGINFO_WORDS 16

/* Pages are committed as they are touched; the loader gives them back after a large call. */
#define STAGING_SIZE 0x81000000ULL

#define DEFERRED_CALL_LIMIT 32

/* One for each host thread. It stays mapped when the thread ends; the counts start at 0 anew. */
struct untrusted_thread {
    uint64_t code;
    uint64_t number;
    uint64_t arguments[6];
    uint64_t staging_used;
    int64_t result; /* checked by the rule of the call */

    /* The program's mask, which the loader applies before each OCALL if it changed. */
    uint64_t signal_mask;
    /* After relaying a signal the loader blocks all others, and it starts no OCALL_SYSCALL, until
     * `signals_taken` equals `signals_queued`. The next OCALL then applies the mask again. */
    uint64_t signals_queued; /* only ever compared with the enclave's own count */
    uint64_t signals_taken;
    /* Indexed by count modulo the size. Check the number, and that the policy allows it. */
    uint64_t signal_queue[SIGNAL_QUEUE_SIZE][SIGINFO_WORDS];

    uint64_t tid; /* set before the first entry, and by OCALL_EXEC_IN_PLACE; guards nothing */
    uint64_t uses_exitless; /* whether the thread should post to the exitless queue */
    uint64_t sleep_word;    /* a futex to sleep on; a wake-up proves nothing */
    uint64_t staging;       /* STAGING_SIZE bytes, page-aligned; check once that all lie outside */

    /* Calls whose results do not matter: a number and two integers. The loader makes them before
     * the thread's next OCALL, and clears the count. */
    uint64_t deferred_count;
    uint64_t deferred_calls[DEFERRED_CALL_LIMIT][3];
};

/* The time, with the TSC read next to it. Untrusted: the enclave keeps it from stepping back. */
struct clock_sample {
    uint64_t tsc; /* 0 if the processor does not let an enclave read it */
    uint64_t monotonic_nanoseconds;
    uint64_t realtime_nanoseconds;
    uint64_t boottime_nanoseconds;
};

/* What lets the enclave tell the time for a while without an exit. As untrusted as a sample. */
struct clock_line {
    alignas(64) uint64_t version; /* odd during a change */
    struct clock_sample sample;
    uint64_t rate;    /* nanoseconds in a cycle of the TSC, in fixed point */
    uint64_t horizon; /* cycles after the sample for which the rate holds */
};
#define RATE_FRACTION_BITS 32

/* Counts that only the enclave knows, for SGXREWRITE_STATS. It adds to them and never reads them
 * for a decision. */
struct untrusted_counters {
    uint64_t traps; /* illegal instructions that reached the fallback */
    uint64_t syscall_traps;
    uint64_t accepted_pages;       /* new ones, which the kernel added unseen by the loader */
    uint64_t refused_syscalls[8];  /* one bit for each number that got ENOSYS */
    uint64_t refused_variants[16]; /* number << 48 | first key << 32 | last key; 0 is free */
};

/* An exitless call, on one cache line. The caller posts it by making `turn` odd, and the host
 * answers by making it even. OCALL_NOT_STARTED hands the call back, for an ordinary exit. */
struct exitless_mailbox {
    alignas(64) uint64_t turn; /* guards nothing */
    union {
        uint64_t number;
        int64_t result; /* checked by the rule of the call */
    };
    uint64_t arguments[6];
};

/* One for each of the first thread slots, so that posting needs no atomic operation. */
#define EXITLESS_MAILBOX_COUNT 128

struct exitless_queue {
    uint64_t offered_syscalls[8]; /* one bit for each number that is worth posting */
    uint64_t workers_awake;
    struct exitless_mailbox mailboxes[EXITLESS_MAILBOX_COUNT];
};

/* One for each host process. */
struct untrusted_process {
    struct exitless_queue exitless;
    struct untrusted_counters counters;
    uint64_t lock_word; /* a futex on which waiters for the runtime's locks sleep */
    struct clock_line clock;
    uint64_t page_hints; /* 0, or the words of memory/hints.c, which fork children share */
    uint64_t shuffles, longest_shuffle_nanoseconds; /* for SGXREWRITE_STATS; never read inside */
};
#define PAGE_HINT_BITS 10 /* of a word's index */

enum boot_kind { BOOT_PROGRAM, BOOT_FORK_CHILD, BOOT_EXEC_CHILD };

#define BOOT_TRACE 0x1    /* log system calls; honoured by debug images only */
#define BOOT_DEBUGGER 0x2 /* gdb is attached; honoured by debug images only */
#define BOOT_CPUID_LIMIT 64

struct cpuid_answer {
    uint32_t leaf, subleaf;
    uint32_t registers[4]; /* EAX, EBX, ECX, EDX */
};

struct untrusted_boot {
    uint64_t kind;
    uint64_t flags;
    uint64_t process; /* an `untrusted_process`; check that it lies outside */

    /* argv[1...] then the environment, each NUL-ended. Check the size, and count the strings. */
    uint64_t strings, strings_size, argument_count, environment_count;
    uint64_t working_directory, working_directory_size; /* check: absolute, bounded; may be empty */

    /* Blob i is at `image + blob_table[i]`; check that it lies outside. Without a table,
     * OCALL_MAP_BLOB finds it. Its bytes count only once they match the root. */
    uint64_t image, blob_table;

    /* The host may lie about these; they guard nothing. */
    uint64_t uid, euid, gid, egid;
    uint64_t ignored_signals, signal_mask;
    uint64_t open_streams;      /* bit i: descriptor i, from 0 to 2, is open */
    uint64_t stack_limit;       /* clamp */
    uint64_t highest_processor; /* cut to 16 bits */
    struct clock_sample clock;

    /* The leaves that libraries ask for at start, to save an exit each. Sanitised as usual. */
    uint64_t cpuid_count; /* at most BOOT_CPUID_LIMIT */
    struct cpuid_answer cpuid[BOOT_CPUID_LIMIT];
};
#endif
