// Compiles only if what the hook assumes agrees with PyTorch's headers. How values are laid out in
// slots is held by test_torch_hook.py, against the library.
#define USE_CUDA
#include <torch/csrc/stable/c/shim.h>
#include <torch/headeronly/core/DeviceType.h>
#include <torch/headeronly/core/Layout.h>
#include <torch/headeronly/core/ScalarType.h>

#include <type_traits>

#include "shim/hooks/torch/abi.h"

#define QS_TORCH_IMPORT(name, ...)                                                                 \
    static_assert(std::is_same_v<decltype(name), int32_t(__VA_ARGS__)>);
#define QS_TORCH_HOOKED QS_TORCH_IMPORT
#define QS_TORCH_OPTIONAL QS_TORCH_IMPORT
#include "shim/hooks/torch/imports.def"
#include "shim/hooks/torch/stable/imports.def"
QS_TORCH_IMPORT(aoti_torch_get_current_cuda_stream, int32_t, void **)

#define QS_TORCH_DTYPE(name, code, bytes, class, format)                                           \
    static_assert(static_cast<int>(c10::ScalarType::name) == (code));                              \
    static_assert(sizeof(c10::impl::ScalarTypeToCPPTypeT<c10::ScalarType::name>) == (bytes));
#include "shim/hooks/torch/dtypes.def"

static_assert(std::is_same_v<StableIValue, uint64_t>);
static_assert(AOTI_TORCH_SUCCESS == QS_TORCH_SUCCESS && AOTI_TORCH_FAILURE == QS_TORCH_FAILURE);
static_assert(static_cast<int>(c10::DeviceType::CPU) == QS_TORCH_CPU);
static_assert(static_cast<int>(c10::DeviceType::CUDA) == QS_TORCH_CUDA);
static_assert(static_cast<int>(c10::DeviceType::Meta) == QS_TORCH_META);
static_assert(static_cast<int>(c10::Layout::Strided) == QS_TORCH_STRIDED);
