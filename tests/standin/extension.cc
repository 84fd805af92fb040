// A stand-in for a stable-ABI extension, registered as a real one is. Its "GEMM" copies `answer` to
// its output with PyTorch's own kernel, on the host or the GPU; a test decides what that holds.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include <optional>
#include <stdexcept>
#include <string>

using torch::stable::Tensor;

static void gemm(Tensor out, const Tensor & /*x*/, const Tensor & /*w*/,
                 const std::optional<Tensor> & /*bias*/, const Tensor &answer,
                 const std::string &action)
{
    if (action == "throw")
        throw std::runtime_error("the kernel refuses");
    torch::stable::copy_(out, answer);
}

static Tensor gemm_new(const Tensor & /*x*/, const Tensor &answer)
{
    return torch::stable::clone(answer);
}

static void trace_gemm(const Tensor & /*out*/, const Tensor & /*x*/, const Tensor & /*w*/,
                       const std::optional<Tensor> & /*bias*/, const Tensor & /*answer*/,
                       const std::string & /*action*/)
{
}

// The kernels come before their schemas, as they may across an extension's files.
STABLE_TORCH_LIBRARY_IMPL(standin, CPU, library)
{
    library.impl("gemm", TORCH_BOX(&gemm));
    library.impl("gemm.new", TORCH_BOX(&gemm_new));
    library.impl("declared_in_python", TORCH_BOX(&gemm));
}

#define PARAMETERS                                                                                 \
    "(Tensor! out, Tensor x, Tensor w, Tensor? bias, Tensor answer, str action='run')"

STABLE_TORCH_LIBRARY(standin, library)
{
    library.def("gemm" PARAMETERS " -> ()");
    library.def("gemm.new(Tensor x, Tensor answer) -> Tensor");
}

STABLE_TORCH_LIBRARY_FRAGMENT(standin, library)
{
    library.def("standin::composite" PARAMETERS " -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(standin, CUDA, library)
{
    library.impl("standin::gemm", TORCH_BOX(&gemm));
    library.impl("gemm.new", TORCH_BOX(&gemm_new));
}

STABLE_TORCH_LIBRARY_IMPL(standin, Meta, library)
{
    library.impl("gemm", TORCH_BOX(&trace_gemm));
}

STABLE_TORCH_LIBRARY_IMPL(standin, CompositeExplicitAutograd, library)
{
    library.impl("composite", TORCH_BOX(&gemm));
}
