// A stand-in for an extension of the classic dispatcher. Its kernels return their first tensor.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "shim/hooks/torch/classic/abi.h"

static_assert(sizeof(c10::IValue) == sizeof(qs_ivalue));
static_assert(sizeof(c10::OperatorName) == sizeof(qs_operator_name));
static_assert(sizeof(c10::intrusive_ptr_target) == QS_OBJECT_CONTENTS);

static at::Tensor first(const at::Tensor &x, const at::Tensor & /*w*/)
{
    return x;
}

static at::Tensor first_of_five(const at::Tensor &x, const at::Tensor &, const at::Tensor &,
                                const at::Tensor &, const at::Tensor &)
{
    return x;
}

// As one extension calls another: without boxing its arguments.
static at::Tensor call_unboxed(const at::Tensor &x, const at::Tensor &w)
{
    return c10::Dispatcher::singleton()
        .findSchemaOrThrow("classic::ruled", "")
        .typed<decltype(first)>()
        .call(x, w);
}

// The kernels come before their schemas, as they may across an extension's files.
TORCH_LIBRARY_IMPL(classic, CPU, library)
{
    for (const char *name : {"ruled", "some_gemm", "some_norm", "some_copy"})
        library.impl(name, &first);
    library.impl("scaled_mm", &first_of_five);
}

TORCH_LIBRARY(classic, library)
{
    for (std::string name : {"ruled", "some_gemm", "some_norm", "some_copy"})
        library.def((name + "(Tensor x, Tensor w) -> Tensor").c_str());
    library.def("scaled_mm(Tensor a, Tensor b, Tensor c, Tensor d, Tensor e) -> Tensor");
    library.def("call_unboxed(Tensor x, Tensor w) -> Tensor", &call_unboxed);
}
