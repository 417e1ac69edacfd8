/* EENTER, ERESUME and the asynchronous exit. */
#include "sim/pages.h"

#define NESTED_STACK_RESERVE 0x4000
#define UNUSED_ADDRESS_BITS 16
#define MXCSR_RESERVED 0xffff0000
#define MXCSR_AFTER_EXIT 0x1fb0
#define RESUMED_FLAGS (FLAGS_ARITHMETIC | FLAG_DF | FLAG_NT | FLAG_AC | FLAG_ID | FLAG_RF)
/* The vectors that EXITINFO always reports. */
#define REPORTED_VECTORS                                                                           \
    (1 << VECTOR_DE | 1 << VECTOR_DB | 1 << VECTOR_BP | 1 << VECTOR_BR | 1 << VECTOR_UD |          \
     1 << VECTOR_MF | 1 << VECTOR_AC | 1 << VECTOR_XM)

static uint64_t frame_address(const struct tcs_record *tcs, uint32_t index) {
    return enclave.base + tcs->ossa + index * enclave.ssa_frame_size;
}

static struct sgx_gpr *frame_registers(uint64_t frame) {
    return (struct sgx_gpr *)(frame + enclave.ssa_frame_size) - 1;
}

static bool is_canonical(uint64_t address) {
    return (uint64_t)((int64_t)(address << UNUSED_ADDRESS_BITS) >> UNUSED_ADDRESS_BITS) == address;
}

static bool access_frame(uint64_t frame, struct fault *fault) {
    uint64_t last_page = frame + enclave.ssa_frame_size - PAGE_SIZE;
    if (!in_enclave(frame) || !in_enclave(last_page))
        return epcm_fault(frame, READ_WRITE, fault);
    return access_page(frame, READ_WRITE, fault) && access_page(last_page, READ_WRITE, fault);
}

static bool look_up_tcs(uint64_t address, struct tcs_record **found, struct fault *fault) {
    uint32_t state;
    if (address % PAGE_SIZE)
        return protection_fault(fault);
    if (!enclave.created || !in_enclave(address))
        return epcm_fault(address, READ_WRITE, fault);
    if (!enclave.initialized)
        return protection_fault(fault);
    if (!translate_page(address, READ_WRITE, &state, fault))
        return false;
    if ((state & PAGE_CONDITION) != SECINFO_TCS)
        return epcm_fault(address, READ_WRITE, fault);
    struct tcs_record *tcs = *found && (*found)->address == address ? *found : find_tcs(address);
    if ((tcs->ossa | tcs->ofsbase | tcs->ogsbase) % PAGE_SIZE || (tcs->flags & ~TCS_DBGOPTIN))
        return protection_fault(fault);
    *found = tcs;
    return true;
}

/* Makes the thread's TCS the one at `address`, and marks it busy. */
static bool acquire_tcs(struct model_thread *thread, uint64_t address, struct fault *fault) {
    if (!thread->tcs || thread->tcs->address != address ||
        thread->checked_generation != enclave.generation) {
        lock_acquire(&enclave.lock);
        bool found = look_up_tcs(address, &thread->tcs, fault);
        thread->checked_generation = found ? enclave.generation : 0;
        thread->checked_frame = 0;
        lock_release(&enclave.lock);
        if (!found)
            return false;
    }
    return !__atomic_exchange_n(&thread->tcs->busy, 1, __ATOMIC_ACQUIRE) || protection_fault(fault);
}

static bool check_frame(struct model_thread *thread, uint64_t frame, struct fault *fault) {
    if (thread->checked_frame == frame)
        return true;
    lock_acquire(&enclave.lock);
    bool accessible = access_frame(frame, fault);
    lock_release(&enclave.lock);
    thread->checked_frame = accessible ? frame : 0;
    return accessible;
}

static bool eenter(struct model_thread *thread, struct sgx_gpr *registers, struct fault *fault) {
    const struct tcs_record *tcs = thread->tcs;
    uint64_t frame = frame_address(tcs, tcs->cssa);
    if (tcs->cssa >= tcs->nssa)
        return protection_fault(fault);
    if (!check_frame(thread, frame, fault))
        return false;
    registers->rip = enclave.base + tcs->oentry;
    registers->fsbase = enclave.base + tcs->ofsbase;
    registers->gsbase = enclave.base + tcs->ogsbase;
    if (!is_canonical(registers->rip) || !is_canonical(registers->fsbase) ||
        !is_canonical(registers->gsbase))
        return protection_fault(fault);
    registers->rax = tcs->cssa;
    registers->rcx = (uint64_t)model_vdso_exit;
    registers->rsp = registers->rbp - VDSO_FRAME_SIZE;
    frame_registers(frame)->ursp = registers->rsp;
    frame_registers(frame)->urbp = registers->rbp;
    if (model.strict)
        make_entry_hostile(registers);
    return true;
}

static bool is_resumable(uint64_t frame) {
    const struct sgx_gpr *saved = frame_registers(frame);
    const uint64_t *header = (const uint64_t *)(frame + XSAVE_HEADER);
    return is_canonical(saved->rip) && is_canonical(saved->fsbase) && is_canonical(saved->gsbase) &&
           !(header[0] & ~enclave.identity.attributes.xfrm) && !header[1] && !header[2] &&
           !(*(const uint32_t *)(frame + XSAVE_MXCSR) & MXCSR_RESERVED);
}

static bool eresume(struct model_thread *thread, struct sgx_gpr *registers, struct fault *fault) {
    struct tcs_record *tcs = thread->tcs;
    if (tcs->cssa == 0)
        return protection_fault(fault);
    uint64_t frame = frame_address(tcs, tcs->cssa - 1);
    if (!check_frame(thread, frame, fault))
        return false;
    if (!is_resumable(frame))
        return protection_fault(fault);
    /* Hardware would resume, and the next exit would return through a stack frame that is gone. */
    if (frame_registers(frame)->urbp != registers->rbp)
        fail("the loader resumed the enclave at another stack depth than it entered at");
    *registers = *frame_registers(frame);
    registers->rflags = (registers->rflags & RESUMED_FLAGS) | FLAGS_ALWAYS_SET;
    restore_vector_state((const void *)frame);
    tcs->cssa--;
    return true;
}

/* Called from vdso.S with RAX, RBX, RDX, RSI, RDI and RBP filled in. */
[[gnu::used]] int model_enter(struct sgx_gpr *registers) {
    struct model_thread *thread = model_thread_self();
    bool resumes = registers->rax == ENCLU_ERESUME;
    struct fault fault;
    charge_transition();
    if (acquire_tcs(thread, registers->rbx, &fault)) {
        if (resumes ? eresume(thread, registers, &fault) : eenter(thread, registers, &fault)) {
            if (model.strict) {
                thread->widenings_at_entry = __atomic_load_n(&enclave.widenings, __ATOMIC_RELAXED);
                plan_injected_exit(thread, registers);
            }
            write_segment_bases((struct segment_bases){registers->fsbase, registers->gsbase});
            return resumes || model.strict ? ENTRY_RESTORE : ENTRY_JUMP;
        }
        __atomic_store_n(&thread->tcs->busy, 0, __ATOMIC_RELEASE);
    }
    registers->rdi = fault.vector;
    registers->rsi = fault.error_code;
    registers->rdx = fault.address;
    return ENTRY_FAULT;
}

/* An entry from the loader's signal handler. The model raises signals of its own during an entry,
 * as hardware does not. So those are unblocked, and get a stack below the running handler's. */
static long enter_from_handler(uint64_t rdi, uint64_t rsi, uint64_t rdx, unsigned leaf,
                               struct sgx_enclave_run *run) {
    struct platform_thread *thread = platform_thread_self();
    uint64_t unused_stack = (uint64_t)__builtin_frame_address(0) - (uint64_t)thread;
    set_alternate_stack(thread, unused_stack - NESTED_STACK_RESERVE);
    set_signal_mask(~ALWAYS_RELAYED_SIGNALS);
    long result = call_vdso(rdi, rsi, rdx, leaf, run, model_vdso);
    set_signal_mask(ALL_SIGNALS);
    return result;
}

/* As is_all_zero, without a branch for each word: this runs at every entry. */
static bool has_reserved_bits(const struct sgx_enclave_run *run) {
    uint64_t bits = 0;
    for (size_t i = 0; i < sizeof run->reserved / sizeof bits; i++)
        bits |= ((const uint64_t *)run->reserved)[i];
    return bits;
}

static bool is_valid_entry(unsigned leaf, const struct sgx_enclave_run *run) {
    return (leaf == ENCLU_EENTER || leaf == ENCLU_ERESUME) && !has_reserved_bits(run);
}

/* Called from vdso.S after each exit. A positive result is the leaf to enter with again. */
[[gnu::used]] int run_user_handler(long rdi, long rsi, long rdx, long rsp, long r8, long r9,
                                   struct sgx_enclave_run *run) {
    hide_enclave_pages_after_exit(model_thread_self());
    int result = ((sgx_enclave_user_handler_t)run->user_handler)(rdi, rsi, rdx, rsp, r8, r9, run);
    reveal_enclave_pages();
    return result <= 0 || is_valid_entry(result, run) ? result : -EINVAL;
}

long model_enter_enclave(uint64_t rdi, uint64_t rsi, uint64_t rdx, unsigned leaf,
                         struct sgx_enclave_run *run) {
    if (!is_valid_entry(leaf, run))
        return -EINVAL;
    struct model_thread *thread = model_thread_self();
    if (model_hooks.before_entry && leaf == ENCLU_EENTER)
        model_hooks.before_entry(rdi);
    if (!model.strict && !thread->in_loader_handler)
        return call_vdso(rdi, rsi, rdx, leaf, run, model_vdso);

    reveal_enclave_pages();
    long result = thread->in_loader_handler ? enter_from_handler(rdi, rsi, rdx, leaf, run)
                                            : call_vdso(rdi, rsi, rdx, leaf, run, model_vdso);
    hide_enclave_pages_after_exit(thread);
    return result;
}

/* The kernel's signal frame holds the standard XSAVE format, as an SSA frame does. */
static void save_vector_state(uint64_t frame, const struct sigcontext *registers) {
    uint64_t xfrm = enclave.identity.attributes.xfrm;
    size_t size = xfrm & XFRM_AVX512 ? XSAVE_SIZE_LIMIT
                  : xfrm & XFRM_AVX  ? XSAVE_YMM + XSAVE_YMM_SIZE
                                     : XSAVE_YMM;
    /* AMD's layout is shorter, and the kernel's frame ends with it, at the top of the stack. */
    memcpy((void *)frame, registers->fpstate,
           MIN(size, registers->fpstate->sw_reserved.xstate_size));
    memset((void *)(frame + XSAVE_SOFTWARE_BYTES), 0, XSAVE_HEADER - XSAVE_SOFTWARE_BYTES);
    *(uint64_t *)(frame + XSAVE_HEADER) &= xfrm;
}

static void describe_fault(struct sgx_gpr *saved, const struct fault *fault) {
    saved->exitinfo = 0;
    if (!fault)
        return;
    bool has_details = (fault->vector == VECTOR_PF || fault->vector == VECTOR_GP) &&
                       (enclave.identity.miscselect & MISCSELECT_EXINFO);
    if (has_details)
        ((struct sgx_exinfo *)saved)[-1] =
            (struct sgx_exinfo){fault->address, fault->error_code, 0};
    if (has_details || (REPORTED_VECTORS >> fault->vector & 1))
        saved->exitinfo = EXITINFO_VALID | EXITINFO_HARDWARE | fault->vector;
}

/* Returns the saved registers, which include the host's RSP and RBP. */
static struct sgx_gpr write_frame(const struct interruption *state, const struct fault *fault) {
    const struct sigcontext *live = state->registers;
    uint64_t frame = frame_address(state->thread->tcs, state->thread->tcs->cssa);
    struct sgx_gpr *saved = frame_registers(frame);
    lock_acquire(&enclave.lock);
    if (!access_frame(frame, &(struct fault){}))
        fail("the SSA frame of a running enclave thread was taken away");
    struct sgx_gpr registers = {
        .rax = live->rax,
        .rcx = live->rcx,
        .rdx = live->rdx,
        .rbx = live->rbx,
        .rsp = live->rsp,
        .rbp = live->rbp,
        .rsi = live->rsi,
        .rdi = live->rdi,
        .r8 = live->r8,
        .r9 = live->r9,
        .r10 = live->r10,
        .r11 = live->r11,
        .r12 = live->r12,
        .r13 = live->r13,
        .r14 = live->r14,
        .r15 = live->r15,
        .rflags = live->eflags & ~(uint64_t)FLAG_TF,
        .rip = live->rip,
        .ursp = saved->ursp,
        .urbp = saved->urbp,
        .fsbase = state->bases.fs,
        .gsbase = state->bases.gs,
    };
    *saved = registers;
    describe_fault(saved, fault);
    save_vector_state(frame, live);
    lock_release(&enclave.lock);
    return registers;
}

void save_state(const struct interruption *state, const struct fault *fault) {
    write_frame(state, fault);
}

void leave_enclave(struct interruption *state) {
    state->thread->inside = 0;
    state->thread->steps_left = 0;
    state->registers->eflags &= ~(uint64_t)FLAG_TF;
    __atomic_store_n(&state->thread->tcs->busy, 0, __ATOMIC_RELEASE);
}

void asynchronous_exit(struct interruption *state, const struct fault *fault) {
    struct sigcontext *live = state->registers;
    struct sgx_gpr saved = write_frame(state, fault);
    state->thread->tcs->cssa++;

    memset(live, 0, offsetof(struct sigcontext, eflags));
    live->rax = ENCLU_ERESUME;
    live->rbx = state->thread->tcs->address;
    live->rcx = live->rip = (uint64_t)model_vdso_aep;
    live->rsp = saved.ursp;
    live->rbp = saved.urbp;
    live->eflags &= ~(uint64_t)(FLAGS_ARITHMETIC | FLAG_RF);
    char *vector_state = (char *)live->fpstate;
    *(uint64_t *)(vector_state + XSAVE_HEADER) &= ~enclave.identity.attributes.xfrm;
    *(uint32_t *)(vector_state + XSAVE_MXCSR) = MXCSR_AFTER_EXIT;
    leave_enclave(state);

    if (fault) {
        live->rip = (uint64_t)model_vdso_fault;
        live->rdi = fault->vector;
        live->rsi = fault->error_code;
        live->rdx = round_down(fault->address, PAGE_SIZE);
    }
}
