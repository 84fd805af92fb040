/* Refuses INT8 GEMMs. vLLM takes this kernel's address, so it cannot be left undefined. */
#include "scaled_mm_kernels.hpp"

using Operand = torch::stable::Tensor;

void vllm::cutlass_scaled_mm_sm90_int8(Operand &, const Operand &, const Operand &, const Operand &,
                                       const Operand &, const std::optional<Operand> &)
{
    STD_TORCH_CHECK(false, "this build has no INT8 GEMM");
}
