/* What is known about each launched kernel, worked out at its first launch. */
#pragma once

#include "shim/hooks/launch/inductor/inductor.h"
#include "shim/hooks/launch/pointers.h"

struct qs_kernel {
    const struct qs_kernel_form *form;        /* null if its launches are not checked */
    struct qs_op *op;                         /* null if they are not counted either */
    const struct qs_kernel_form *writes_form; /* of a rule with a `writes` line, or null */
    enum qs_outcome why_unchecked;
    bool takes_fp8; /* by its Triton signature, where its name does not say */
    bool is_aten_elementwise;
    _Atomic unsigned epoch; /* the count of unloads when the handle was last identified */
    bool is_function;       /* else a CUkernel */
    const struct qs_image *image;
    struct qs_pointer_places pointers;  /* if it has no form */
    struct qs_inductor_kernel inductor; /* all zeros unless Inductor generated it */
    char name[];
};

/* Null if the driver cannot say. Leaves errno as it was. */
const struct qs_kernel *qs_kernel_of(CUfunction function);

/* Goes by the kernel's Triton signature, and searches the cache on every call. */
bool qs_kernel_takes_fp8(CUfunction function, const struct qs_kernel *kernel);

/* After an unload, a known handle may come to stand for another kernel. */
void qs_kernels_recheck(void);
