/* The exported dlsym. glibc takes RTLD_NEXT's start and RTLD_DEFAULT's scope from the return
 * address, so this asks qs_dlsym_target where to go and jumps there. C cannot promise a jump. */
        .text
        .globl dlsym
        .type dlsym, %function
        .balign 16
dlsym:
        .cfi_startproc
#if defined(__x86_64__)
        endbr64
        sub $24, %rsp
        .cfi_adjust_cfa_offset 24
        mov %rdi, (%rsp)
        mov %rsi, 8(%rsp)
        call qs_dlsym_target
        mov (%rsp), %rdi
        mov 8(%rsp), %rsi
        add $24, %rsp
        .cfi_adjust_cfa_offset -24
        jmp *%rax
#elif defined(__aarch64__)
        hint #34 /* bti c */
        stp x29, x30, [sp, #-32]!
        .cfi_adjust_cfa_offset 32
        .cfi_offset x29, -32
        .cfi_offset x30, -24
        mov x29, sp
        stp x0, x1, [sp, #16]
        bl qs_dlsym_target
        mov x16, x0
        ldp x0, x1, [sp, #16]
        ldp x29, x30, [sp], #32
        .cfi_adjust_cfa_offset -32
        .cfi_restore x29
        .cfi_restore x30
        br x16
#endif
        .cfi_endproc
        .size dlsym, . - dlsym

        .section .note.GNU-stack, "", %progbits
