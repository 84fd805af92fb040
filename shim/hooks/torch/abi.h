/* The part of PyTorch's stable C ABI that the hooks use, from PyTorch 2.10.
 * tests/abi/torch_abi.cc holds it to PyTorch's headers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Opaque, under PyTorch's own tags so that the types can be compared. */
typedef struct AtenTensorOpaque *qs_torch_tensor;
typedef struct TorchLibraryOpaque *qs_torch_library;
typedef struct StableListOpaque *qs_torch_list;
typedef struct StringOpaque *qs_torch_string;

/* A kernel consumes the arguments on its stack, and leaves its results there from slot 0. */
typedef void qs_torch_kernel(uint64_t *stack, uint64_t argument_count, uint64_t result_count);

enum { QS_TORCH_SUCCESS = 0, QS_TORCH_FAILURE = 1 };
enum { QS_TORCH_CPU = 0, QS_TORCH_CUDA = 1, QS_TORCH_META = 14 };
enum { QS_TORCH_STRIDED = 0 };
