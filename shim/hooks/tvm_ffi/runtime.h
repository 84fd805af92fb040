/* The real TVM-FFI runtime of the process. */
#pragma once

#include <stdbool.h>

#include "shim/hooks/tvm_ffi/abi.h"

struct qs_tvm_runtime {
    qs_tvm_call *call; /* null if there is no runtime to forward to */
    bool is_supported; /* the ABI version is known, and the fields below are set */
    int (*retain)(void *object);
    int (*release)(void *object);
    void *(*stream)(int32_t device_type, int32_t device);
    void *load_module, *get_function, *module_kind; /* function handles */
};

const struct qs_tvm_runtime *qs_tvm_runtime(void);
