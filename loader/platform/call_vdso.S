/* Entering the enclave and being entered by a signal, for callers in C. */
#include "abi/sgx.h"

#define RUN_FUNCTION 8
#define QUIET_FLAGS 0x202

    .text

/* long call_vdso(rdi, rsi, rdx, leaf, run, function)
 * The vDSO's function keeps only RBX and RBP, and hands on the enclave's other registers. */
    .global call_vdso
    .hidden call_vdso
call_vdso:
    push %r12
    push %r13
    push %r14
    push %r15
    push %r8                    /* its seventh argument */
    mov %r9, %rax
    xor %r8d, %r8d
    xor %r9d, %r9d
    call *%rax
    pop %r8
    pop %r15
    pop %r14
    pop %r13
    pop %r12
    cltq
    test %rax, %rax
    jnz 1f
    cmpl $ENCLU_EEXIT, RUN_FUNCTION(%r8)
    jne 1f
    mov %rdi, %rax
    cld
    ret
1:  push $QUIET_FLAGS           /* a fault leaves the program's DF and AC in place */
    popfq
    ret

    .global signal_entry
    .hidden signal_entry
signal_entry:
    push $QUIET_FLAGS           /* the kernel clears DF, but not AC */
    popfq
    jmp take_signal

    .global signal_return
    .hidden signal_return
signal_return:
    mov $15, %rax               /* rt_sigreturn, in the form that debuggers know */
    syscall

    .section .note.GNU-stack, "", @progbits
