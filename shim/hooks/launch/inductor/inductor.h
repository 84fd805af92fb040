/* The Triton kernels that PyTorch's Inductor generates: what each reads and writes, and the checks
 * of those that only quantize. */
#pragma once

#include "core/schedule/ranges.h"
#include "shim/hooks/launch/arguments.h"

/* The masks have a bit for each parameter of the launch. A kernel may use only part of a buffer. */
struct qs_inductor_kernel {
    uint64_t reads, writes;
    uint64_t writes_fp8;
    const struct qs_kernel_parameter *written; /* one for each bit of `writes`, or null */
    const struct qs_inductor_form *form;       /* null unless it only quantizes */
};

bool qs_is_inductor_name(const char *name);

/* For a kernel's first launch. `parameters` has the driver's sizes. The result is all zeros if
 * Triton's cache does not have the kernel, or if a pointer's name does not give its direction. */
struct qs_inductor_kernel qs_inductor_describe(const struct qs_image *image, const char *name,
                                               struct qs_kernel_parameters *parameters);

/* Adds what the launch may write. False if that is not known. */
bool qs_inductor_add_writes(const struct qs_inductor_kernel *kernel, const struct qs_launch *launch,
                            struct qs_ranges *writes);

/* For each launch of a kernel that writes FP8. If it is checked as a quantizer, this calls
 * `forward` and returns true. */
bool qs_inductor_launch(const struct qs_inductor_kernel *kernel, const struct qs_launch *launch,
                        bool (*forward)(void *context), void *context);
