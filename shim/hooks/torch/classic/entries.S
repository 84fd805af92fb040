/* The exported hooks on the dispatcher's C++ functions. Each shows its parameters to
 * qs_dispatcher_enter, and jumps to the real function with every register as it came. C could not
 * forward them without knowing the size of the object that they return. */

        .macro HOOK watch, symbol
        .data
        .balign 8
1:      .quad 0, \watch
        .asciz "\symbol"
        .text
        .globl \symbol
        .type \symbol, %function
        .balign 16
\symbol:
        .cfi_startproc
#if defined(__x86_64__)
        endbr64
        lea 1b(%rip), %rax
        jmp enter
#elif defined(__aarch64__)
        hint #34 /* bti c */
        adrp x9, 1b
        add x9, x9, :lo12:1b
        b enter
#endif
        .cfi_endproc
        .size \symbol, . - \symbol
        .endm

        .text
        .type enter, %function
        .balign 16
enter:
        .cfi_startproc
#if defined(__x86_64__)
        /* The address of the result is in rdi, so the parameters begin at rsi. */
        sub $56, %rsp
        .cfi_adjust_cfa_offset 56
        mov %rsi, (%rsp)
        mov %rdx, 8(%rsp)
        mov %rcx, 16(%rsp)
        mov %r8, 24(%rsp)
        mov %r9, 32(%rsp)
        mov %rdi, 40(%rsp)
        mov %rax, %rdi
        mov %rsp, %rsi
        mov 56(%rsp), %rdx
        call qs_dispatcher_enter
        mov (%rsp), %rsi
        mov 8(%rsp), %rdx
        mov 16(%rsp), %rcx
        mov 24(%rsp), %r8
        mov 32(%rsp), %r9
        mov 40(%rsp), %rdi
        add $56, %rsp
        .cfi_adjust_cfa_offset -56
        jmp *%rax
#elif defined(__aarch64__)
        /* The address of the result is in x8. */
        stp x29, x30, [sp, #-96]!
        .cfi_adjust_cfa_offset 96
        .cfi_offset x29, -96
        .cfi_offset x30, -88
        mov x29, sp
        stp x0, x1, [sp, #16]
        stp x2, x3, [sp, #32]
        stp x4, x5, [sp, #48]
        stp x6, x7, [sp, #64]
        str x8, [sp, #80]
        mov x0, x9
        add x1, sp, #16
        mov x2, x30
        bl qs_dispatcher_enter
        mov x16, x0
        ldp x0, x1, [sp, #16]
        ldp x2, x3, [sp, #32]
        ldp x4, x5, [sp, #48]
        ldp x6, x7, [sp, #64]
        ldr x8, [sp, #80]
        ldp x29, x30, [sp], #96
        .cfi_adjust_cfa_offset -96
        .cfi_restore x29
        .cfi_restore x30
        br x16
#endif
        .cfi_endproc
        .size enter, . - enter

        HOOK qs_watch_parse, _ZN5torch3jit11parseSchemaERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEb
        HOOK qs_watch_parse, _ZN5torch3jit17parseSchemaOrNameERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEb
        HOOK qs_watch_kernel, _ZN3c1010Dispatcher12registerImplENS_12OperatorNameESt8optionalINS_11DispatchKeyEENS_14KernelFunctionES2_INS_4impl12CppSignatureEESt10unique_ptrINS_14FunctionSchemaESt14default_deleteISA_EENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE
        /* registerDef has two names, since at::Tag has moved to torch::headeronly. */
        HOOK qs_watch_definition, _ZN3c1010Dispatcher11registerDefENS_14FunctionSchemaENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESt6vectorIN2at3TagESaISA_EE
        HOOK qs_watch_definition, _ZN3c1010Dispatcher11registerDefENS_14FunctionSchemaENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESt6vectorIN5torch10headeronly3TagESaISB_EE

        .section .note.GNU-stack, "", %progbits
