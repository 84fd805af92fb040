/* Files that the shim carries inside itself, each followed by a null. The build puts them on the
 * include path. */
        .macro embed name, file
        .balign 16
        .globl \name
        .hidden \name
\name:
        .incbin "\file"
        .byte 0
        .endm

        .section .rodata
        embed qs_kernels_fatbin, "kernels.fatbin"
        embed qs_builtin_rules, "builtin.rules"
        embed qs_names_script, "shim/python/names.py"

        .section .note.GNU-stack, "", %progbits
