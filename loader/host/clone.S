#include <asm/unistd.h>

/* long clone_onto_stack(flags, stack_top, parent_word, child_word, thread)
 * The child calls begin_cloned_thread(thread); R8 is the unused TLS argument, and survives. */
    .text
    .globl clone_onto_stack
    .hidden clone_onto_stack
clone_onto_stack:
    mov %rcx, %r10
    mov $__NR_clone, %eax
    syscall
    test %rax, %rax
    jz 1f
    ret
1:  xor %ebp, %ebp
    mov %r8, %rdi
    call begin_cloned_thread

    .section .note.GNU-stack, "", @progbits
