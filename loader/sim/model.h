/* The software SGX: the driver, the vDSO's entry function and the processor, for one enclave.
 * It protects nothing. docs/internals/simulation.md says what it checks and where it differs. */
#pragma once

/* Offsets in struct model_thread and struct tcs_record, for vdso.S. */
#define THREAD_INSIDE 16
#define THREAD_DEFERRED_COUNT 20
#define THREAD_HOST_FS 24
#define THREAD_TCS 32
#define TCS_RECORD_BUSY 0

/* Likewise for struct leaf_call. */
#define LEAF_CALL_RAX 0
#define LEAF_CALL_RBX 8
#define LEAF_CALL_RCX 16
#define LEAF_CALL_RDX 24
#define LEAF_CALL_SIZE 48

/* Likewise for struct seal, for signal_gate.S. */
#define SEAL_START 0
#define SEAL_SIZE 8
#define SEAL_HANDLER 16
#define SEAL_IS_SET 24

/* What the entry function keeps below RBP: the caller's RBX, then the address of the
 * model_thread. */
#define VDSO_FRAME_SIZE 16

/* How model_enter wants vdso.S to go on. */
#define ENTRY_JUMP 0    /* to RIP, with only the argument registers loaded */
#define ENTRY_RESTORE 1 /* with every register and the flags loaded */
#define ENTRY_FAULT 2   /* to the fault handler, with RDI, RSI and RDX describing the fault */

#ifndef __ASSEMBLER__
#include "abi/boundary.h"
#include "base/lock.h"
#include "platform/backend.h"

/* Offsets in the standard XSAVE format, then sizes. */
#define XSAVE_FCW 0
#define XSAVE_X87_TAGS 4
#define XSAVE_MXCSR 24
#define XSAVE_X87 32
#define XSAVE_XMM 160
#define XSAVE_SOFTWARE_BYTES 464
#define XSAVE_HEADER 512
#define XSAVE_YMM 576
#define XSAVE_HEADER_SIZE 64
#define XSAVE_XMM_SIZE 256
#define XSAVE_YMM_SIZE 256
#define XSAVE_SIZE_LIMIT 2688 /* with AVX-512 */

/* model.c: the modelled processor. */

struct model_settings {
    bool strict;
    bool sgx2;
    bool has_fast_crypto; /* of the real processor */
    uint32_t miscselect;
    uint64_t xfrm; /* the most that an enclave may ask for */
    uint64_t transition_cycles;
    uint64_t seed;
    uint64_t interrupt_period;
    uint64_t race_period;
    uint64_t pinned_limit;
};
extern struct model_settings model;

#define MODEL_ATTRIBUTES                                                                           \
    (ATTRIBUTE_DEBUG | ATTRIBUTE_MODE64BIT | ATTRIBUTE_PROVISIONKEY | ATTRIBUTE_EINITTOKENKEY)

/* Every simulated report carries this in place of a security version. */
#define MODEL_CPU_SVN                                                                              \
    {'s', 'g', 'x', 'r', 'e', 'w', 'r', 'i', 't', 'e', '-', 'm', 'o', 'd', 'e', 'l'}

uint64_t enclave_size_limit(void);
/* Whether SGXREWRITE_STRICT_WITHOUT names this. */
bool switched_off(const char *feature);
/* Spends the cycles that one exit and the entry after it are set to cost. */
void charge_transition(void);

/* The enclave. "The lock", in this folder, is enclave.lock. */

#define TCS_LIMIT 0x10000
#define TRIMMED_TCS 0 /* the address in a record that is free for reuse */

/* What the processor keeps of a TCS page, which no software can read. */
struct tcs_record {
    uint32_t busy;
    uint32_t cssa, nssa;
    uint64_t address; /* of the page */
    uint64_t flags, ossa, oentry, ofsbase, ogsbase;
    bool acceptable; /* whether EACCEPT would take it */
};

struct enclave {
    /* Guards the fields below, the page states and the real mappings. */
    struct lock lock;
    bool created, initialized;
    bool ioctl_is_running;
    uint64_t base, size;
    uint64_t ssa_frame_size;
    struct sgx_report_body identity;
    struct tcs_record *tcs_records;
    size_t tcs_count, trimmed_tcs_count;
    /* Changes whenever a page loses a right, so that entries know when to check again. */
    uint64_t generation;
    /* How often EMODPE has run, under `strict`. A processor that was inside at the time may go on
     * using a page's old rights until it leaves. */
    uint64_t widenings;
    uint64_t page_count, peak_page_count; /* as the driver counts them, with the SECS */
    bool is_out_of_memory;
    uint64_t mapping_count;
    struct platform_counters counters;
};
extern struct enclave enclave;

static inline bool in_enclave(uint64_t address) {
    return address - enclave.base < enclave.size;
}

/* An exception. Functions that can raise one fill this in and return false. */
struct fault {
    uint16_t vector;
    uint16_t error_code;
    uint64_t address;
};

static inline bool protection_fault(struct fault *fault) {
    *fault = (struct fault){.vector = VECTOR_GP};
    return false;
}

/* Host threads. */

/* One signal that can be blocked, the six that cannot, and an injected exit. */
#define DEFERRED_SIGNAL_LIMIT 8

struct model_thread {
    struct platform_thread platform;
    /* Set from the first instruction of an entry to the last of the exit. */
    uint32_t inside;
    uint32_t deferred_count;
    uint64_t host_fs;
    struct tcs_record *tcs; /* the current one, or else the last */

    /* The last entry's checks hold for this frame until the enclave's generation changes. */
    uint64_t checked_frame, checked_generation;

    bool in_loader_handler;
    bool locks_from_host; /* from before lock_from_host takes the lock until it is free again */
    bool mask_is_saved;   /* other signals are blocked while one is deferred */
    uint64_t saved_mask;
    uint64_t random_state;
    uint64_t steps_left, stepped_from; /* single steps towards an injected exit */
    uint64_t exit_count;
    uint64_t widenings_at_entry;
    uint64_t contested_page, lost_faults_left;
    siginfo_t deferred[DEFERRED_SIGNAL_LIMIT];
};

static_assert(offsetof(struct model_thread, inside) == THREAD_INSIDE);
static_assert(offsetof(struct model_thread, deferred_count) == THREAD_DEFERRED_COUNT);
static_assert(offsetof(struct model_thread, host_fs) == THREAD_HOST_FS);
static_assert(offsetof(struct model_thread, tcs) == THREAD_TCS);
static_assert(offsetof(struct tcs_record, busy) == TCS_RECORD_BUSY);

/* Only while the host's GS is loaded. */
static inline struct model_thread *model_thread_self(void) {
    return (struct model_thread *)platform_thread_self();
}

struct segment_bases {
    uint64_t fs, gs;
};

static inline struct segment_bases read_segment_bases(void) {
    struct segment_bases bases;
    __asm__ volatile("rdfsbase %0; rdgsbase %1" : "=r"(bases.fs), "=r"(bases.gs));
    return bases;
}

static inline void write_segment_bases(struct segment_bases bases) {
    __asm__ volatile("wrfsbase %0; wrgsbase %1" : : "r"(bases.fs), "r"(bases.gs) : "memory");
}

static inline void restore_vector_state(const void *area) {
    uint32_t components = enclave.identity.attributes.xfrm;
    __asm__ volatile("xrstor64 (%0)" : : "r"(area), "a"(components), "d"(0) : "memory");
}

/* A thread as a signal found it. */
struct interruption {
    struct model_thread *thread;
    struct sigcontext *registers;
    struct segment_bases bases;
    bool in_model; /* it is inside, in the middle of a modelled ENCLU */
};

/* Lets the loader that audits take over parts of the processor. Other loaders set none of these. */
struct model_hooks {
    void (*cpuid)(uint32_t leaf, uint32_t subleaf, uint32_t registers[4]);
    /* Before each EENTER, with its entry code. */
    void (*before_entry)(uint64_t entry_code);
    /* Gets every signal first. True if that was all there is to do. */
    bool (*take_signal)(struct interruption *state, int signal, const siginfo_t *info);
    /* These three are called with the lock. */
    void (*note_code)(uint64_t start, uint64_t end); /* the pages have just become executable */
    bool (*note_access)(uint64_t page);   /* it is to regain its rights; true if it alone may */
    void (*note_new_page)(uint64_t page); /* it has just been added, and is still pending */
};
extern struct model_hooks model_hooks;

/* driver.c, build_ioctls.c, edmm_ioctls.c: the device. All but the first six need the lock. */

long driver_open(void);
long driver_ioctl(int device, unsigned long request, void *argument);
long driver_mmap(int device, uint64_t address, uint64_t size, int rights);
long driver_mprotect(uint64_t address, uint64_t size, int rights);
long driver_munmap(uint64_t address, uint64_t size);
void driver_touch(uint64_t address);
bool is_valid_page_range(uint64_t offset, uint64_t length);
void record_tcs(uint64_t address, const struct sgx_tcs *tcs);
struct tcs_record *find_tcs(uint64_t address);

long create_enclave(int device, const struct sgx_enclave_create *request);
long add_pages(struct sgx_enclave_add_pages *request);
long initialize_enclave(const struct sgx_enclave_init *request);

long restrict_permissions(struct sgx_enclave_restrict_permissions *request);
long modify_types(struct sgx_enclave_modify_types *request);
long remove_pages(struct sgx_enclave_remove_pages *request);

/* page_leaves.c, key_leaves.c: ENCLU inside the enclave. All need the lock. */

struct leaf_call {
    uint64_t rax, rbx, rcx, rdx; /* a leaf with a status leaves it in RAX */
    struct fault fault;
};

static_assert(offsetof(struct leaf_call, rdx) == LEAF_CALL_RDX);
static_assert(sizeof(struct leaf_call) == LEAF_CALL_SIZE);

bool leaf_eaccept(struct leaf_call *call);
bool leaf_emodpe(struct leaf_call *call);
bool leaf_eacceptcopy(struct leaf_call *call);
/* These two use vector registers, so they run only in the signal handler. */
bool leaf_ereport(struct leaf_call *call);
bool leaf_egetkey(struct leaf_call *call);

/* memory.c */

void declare_constant_file(const void *start, size_t size);

/* enclu.c */

void redirect_enclu_sites(const uint64_t *addresses, size_t count);
/* For the instruction at RIP, which is `length` bytes long. */
void emulate_enclu(struct interruption *state, size_t length);
void set_status_flags(struct sigcontext *registers);

/* transitions.c */

long model_enter_enclave(uint64_t rdi, uint64_t rsi, uint64_t rdx, unsigned leaf,
                         struct sgx_enclave_run *run);
/* Writes the current SSA frame, and stays inside. This is the trace that an exit leaves when the
 * kernel resumes the enclave without telling the loader. */
void save_state(const struct interruption *state, const struct fault *fault);
/* Leaves the thread at the AEP, or, after a fault, where the kernel's fix-up would. */
void asynchronous_exit(struct interruption *state, const struct fault *fault);
void leave_enclave(struct interruption *state);

/* signal_routing.c, exceptions.c */

extern uint32_t deferring_threads;
void model_take_signal(int signal, siginfo_t *info, struct ucontext *context);
/* Holds a signal until the thread is between two instructions of the enclave or of the host. NULL
 * stands for an injected exit. */
void defer_signal(struct model_thread *thread, const siginfo_t *info);
/* The enclave's lock, for a thread that is not inside. Signals wait, as they do for a system call:
 * their handler may enter the enclave, which takes the same lock. */
void lock_from_host(void);
void unlock_from_host(void);
void take_enclave_exception(struct interruption *state, int signal, const siginfo_t *info);
/* Bytes that cannot be executed read as zero. */
void read_enclave_code(uint64_t address, uint8_t *code, size_t size);

/* strict.c: what makes `strict` hostile. Under `sim` these do nothing, or are not called. */

void strict_start(void);
void strict_thread_start(struct model_thread *thread);
void strict_before_exec(void);
uint64_t strict_random(void);
void fill_with_junk(void *words, size_t size);
void make_entry_hostile(struct sgx_gpr *registers);
void require_scrubbed_exit(const struct sigcontext *registers);
void plan_injected_exit(struct model_thread *thread, struct sgx_gpr *registers);
void take_single_step(struct interruption *state);
void untrapped_cpuid(uint32_t leaf, uint32_t subleaf, uint32_t registers[4]);
/* For a CPUID or RDTSC of the host's that trapped along with the enclave's. */
bool emulate_host_instruction(struct sigcontext *registers);
/* Gives a range the protection key that the next two open and close for the calling thread. */
void assign_enclave_key(uint64_t address, uint64_t size, int rights);
void reveal_enclave_pages(void);
void hide_enclave_pages(void);
/* The slower way to hide them, for processors without protection keys. */
void hide_enclave_pages_after_exit(struct model_thread *thread);

/* host_code.c: makes a jump from the enclave to the host's code fault, under `strict`. */

/* If so, each entry ends in a trap, since only the signal handler's return can seal. */
extern bool seals_loader_code;
/* Returns what the kernel must then call with a signal, or NULL for the usual. */
platform_signal_entry *forbid_host_code(void);
/* At the start of the signal handler. True if the loader's code was sealed when the signal came. */
bool note_loader_code_unsealed(void);
/* At its end, if the thread goes on in the enclave's own code. */
void seal_loader_code_on_return(void);
void seal_loader_code_after_fork(void);

/* vdso.S */

[[gnu::visibility("hidden")]] extern const char model_vdso[], model_vdso_aep[], model_vdso_exit[],
    model_vdso_fault[], model_enclu[];
[[gnu::visibility("hidden")]] void model_delivery_trap(void);
#endif
