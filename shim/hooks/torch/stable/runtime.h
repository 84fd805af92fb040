/* The real PyTorch's functions. */
#pragma once

#include "shim/hooks/torch/abi.h"

struct qs_torch_runtime {
#define QS_TORCH_HOOKED(name, ...) int32_t (*name)(__VA_ARGS__);
#define QS_TORCH_IMPORT QS_TORCH_HOOKED
#include "shim/hooks/torch/stable/imports.def"
#undef QS_TORCH_HOOKED
#undef QS_TORCH_IMPORT
    bool can_check; /* checking is on, and every import was found */
};

const struct qs_torch_runtime *qs_torch_runtime(void);
