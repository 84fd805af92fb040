/* Instantiates vLLM's Hopper FP8 GEMMs for BF16 output without bias: a quarter of the build. */
#include "scaled_mm_blockwise_sm90_fp8_dispatch.cuh"
#include "scaled_mm_kernels.hpp"
#include "scaled_mm_sm90_fp8_dispatch.cuh"

using Operand = torch::stable::Tensor;

static void require_bf16(const Operand &out)
{
    STD_TORCH_CHECK(out.scalar_type() == torch::headeronly::ScalarType::BFloat16,
                    "this build writes BF16 only");
}

void vllm::cutlass_scaled_mm_sm90_fp8(Operand &out, const Operand &a, const Operand &b,
                                      const Operand &a_scales, const Operand &b_scales,
                                      const std::optional<Operand> &bias)
{
    require_bf16(out);
    STD_TORCH_CHECK(!bias, "this build adds no bias");
    cutlass_gemm_sm90_fp8_dispatch<cutlass::float_e4m3_t, cutlass::bfloat16_t, false>(
        out, a, b, a_scales, b_scales);
}

void vllm::cutlass_scaled_mm_blockwise_sm90_fp8(Operand &out, const Operand &a, const Operand &b,
                                                const Operand &a_scales, const Operand &b_scales)
{
    require_bf16(out);
    cutlass_gemm_blockwise_sm90_fp8_dispatch<cutlass::bfloat16_t>(out, a, b, a_scales, b_scales);
}
