/* The enclave's base is 0, so the runtime is linked at its final address (RUNTIME_BASE) and needs
 * no relocation. */
ENTRY(_start) /* the name that the compiler driver passes anyway */
_start = enclave_entry;

PHDRS {
    code PT_LOAD FLAGS(5);
    constants PT_LOAD FLAGS(4);
    variables PT_LOAD FLAGS(6);
}

SECTIONS {
    . = 0x400000000;
    .text : { *(.text .text.*) } :code

    . = ALIGN(0x1000);
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .got) } :constants
    .enclu_sites : ALIGN(8) { KEEP(*(.enclu_sites)) } :constants

    . = ALIGN(0x1000);
    .data : { *(.data .data.*) } :variables
    .bss : { *(.bss .bss.* COMMON) } :variables

    /DISCARD/ : { *(.comment .note.* .eh_frame .eh_frame_hdr) }
}
