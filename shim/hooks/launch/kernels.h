/* What each launched kernel is. That is worked out at its first launch. */
#pragma once

#include "shim/hooks/launch/kernel_form.h"

struct qs_kernel {
    const struct qs_kernel_form *form; /* null if its launches are not checked */
    struct qs_op *op;                  /* null if they are not counted either */
    enum qs_outcome why_unchecked;
    bool takes_fp8;         /* by its Triton signature, where its name does not say */
    _Atomic unsigned epoch; /* in which its handle was last seen to be this kernel's */
    const struct qs_image *image;
    char name[];
};

/* Null if the driver cannot say. Leaves errno as it was. */
const struct qs_kernel *qs_kernel_of(CUfunction function);

/* By its Triton signature. This searches the cache each time. */
bool qs_kernel_takes_fp8(CUfunction function, const struct qs_kernel *kernel);

/* After an unload, a known handle may come to stand for another kernel. */
void qs_kernels_recheck(void);
