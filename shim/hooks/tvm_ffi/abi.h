/* The part of TVM-FFI's and DLPack's C ABI that the hook reads, for TVM-FFI 0.1.
 * tests/abi/tvm_ffi_abi.c holds it to their headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { QS_TVM_MAJOR = 0, QS_TVM_MINOR = 1 };

enum qs_tvm_type {
    QS_TVM_NONE = 0,
    QS_TVM_INT = 1,
    QS_TVM_BOOL = 2,
    QS_TVM_FLOAT = 3,
    QS_TVM_DLTENSOR = 7,
    QS_TVM_C_STRING = 8,
    QS_TVM_INLINE_STRING = 11,
    QS_TVM_FIRST_OBJECT = 64,
    QS_TVM_STRING = 65,
    QS_TVM_FUNCTION = 68,
    QS_TVM_TENSOR = 70,
    QS_TVM_ARRAY = 71,
    QS_TVM_MODULE = 73,
    QS_TVM_LIST = 75,
    QS_TVM_DICT = 76,
};

struct qs_tvm_any {
    int32_t type;
    uint32_t inline_length;
    union {
        int64_t integer;
        double real;
        void *pointer;
        char text[8];
    };
};

/* An object's contents follow its header. */
struct qs_tvm_object {
    uint64_t references; /* strong ones in the low half */
    int32_t type;
    uint32_t padding;
    void *deleter;
};

/* The contents of a string; those of an array or a list begin the same way. */
struct qs_tvm_sequence {
    const void *data;
    size_t size;
};

struct qs_tvm_version {
    uint32_t major, minor, patch;
};

enum { QS_DL_CPU = 1, QS_DL_CUDA = 2 };

enum qs_dl_code {
    QS_DL_INT = 0,
    QS_DL_UINT = 1,
    QS_DL_FLOAT = 2,
    QS_DL_BFLOAT = 4,
    QS_DL_FIRST_FP8 = 7, /* from here to E2M1, every code is FP8, FP6 or FP4 */
    QS_DL_E4M3 = 10,
    QS_DL_E5M2 = 12,
    QS_DL_E8M0 = 14,
    QS_DL_E2M1 = 17,
};

struct qs_dl_tensor {
    char *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

typedef int qs_tvm_call(void *function, struct qs_tvm_any *arguments, int32_t count,
                        struct qs_tvm_any *result);
