/* Stands between call_vdso and the entry function, to set and to see what C cannot. */
    .text
    .global __wrap_call_vdso
__wrap_call_vdso:
    cmpb $0, spy_is_on(%rip)
    je __real_call_vdso
    mov %r9, true_entry(%rip)
    lea spy_entry(%rip), %r9
    jmp __real_call_vdso

spy_entry:
    push 8(%rsp)
    ldmxcsr poisoned_mxcsr(%rip)
    fldcw poisoned_fcw(%rip)
    pxor %mm0, %mm0 /* marks the whole x87 stack as full */
    call *true_entry(%rip)
    .set offset, 0
    .irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
    mov %\register, seen_registers + offset(%rip)
    .set offset, offset + 8
    .endr
    mov $0xe7, %eax
    xor %edx, %edx
    xsave64 seen_vector_state(%rip)
    mov seen_registers(%rip), %rax
    add $8, %rsp
    ret

    .data
poisoned_mxcsr:
    .long 0xffc0 /* towards zero, and no denormals */
poisoned_fcw:
    .short 0xc7f /* towards zero, single precision */
    .balign 8
true_entry:
    .quad 0

    .section .note.GNU-stack, "", @progbits
