/* Files that the shim carries inside itself. The build puts them on the include path. */
        .section .rodata

        .balign 16
        .globl qs_kernels_fatbin
        .hidden qs_kernels_fatbin
qs_kernels_fatbin:
        .incbin "kernels.fatbin"

        .globl qs_builtin_rules
        .hidden qs_builtin_rules
qs_builtin_rules:
        .incbin "builtin.rules"
        .byte 0

        .globl qs_names_script
        .hidden qs_names_script
qs_names_script:
        .incbin "shim/python/names.py"
        .byte 0

        .section .note.GNU-stack, "", %progbits
