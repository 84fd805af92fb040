/* qs_call_on_stack(context, run, top) calls run(context) on another stack. The frame pointer links
 * to the old stack, so that unwinders and debuggers pass through, which swapcontext would
 * prevent. */
        .text
        .globl qs_call_on_stack
        .hidden qs_call_on_stack
        .type qs_call_on_stack, %function
        .balign 16
qs_call_on_stack:
        .cfi_startproc
#if defined(__x86_64__)
        push %rbp
        .cfi_adjust_cfa_offset 8
        .cfi_offset %rbp, -16
        mov %rsp, %rbp
        .cfi_def_cfa_register %rbp
        mov %rdx, %rsp
        call *%rsi
        leave
        .cfi_def_cfa %rsp, 8
        ret
#elif defined(__aarch64__)
        stp x29, x30, [sp, #-16]!
        .cfi_adjust_cfa_offset 16
        .cfi_offset x29, -16
        .cfi_offset x30, -8
        mov x29, sp
        .cfi_def_cfa_register x29
        mov sp, x2
        blr x1
        mov sp, x29
        ldp x29, x30, [sp], #16
        .cfi_def_cfa sp, 0
        .cfi_restore x29
        .cfi_restore x30
        ret
#endif
        .cfi_endproc
        .size qs_call_on_stack, . - qs_call_on_stack

        .section .note.GNU-stack, "", %progbits
