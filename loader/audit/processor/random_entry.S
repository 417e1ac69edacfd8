/* What the runtime calls in place of `rdrand %rax`, since a trap for each word would be slow. */
    .text
    .global random_entry, random_entry_trap
    .hidden random_entry, random_entry_trap
random_entry_trap:
    hlt
random_entry:
    mov random_words_left(%rip), %rax
    sub $1, %rax
    jb random_entry_trap
    mov %rax, random_words_left(%rip)
    push %rcx
    lea random_words(%rip), %rcx
    mov (%rcx, %rax, 8), %rax
    pop %rcx
    stc
    ret

    .section .note.GNU-stack, "", @progbits
