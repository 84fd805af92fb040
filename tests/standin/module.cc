/* A stand-in for FlashInfer's and SGLang's modules, loaded by the real TVM-FFI under their file
 * names. It exports their functions and runners; each takes any arguments and runs the body that
 * the test has set. */
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>

namespace ffi = tvm::ffi;

static ffi::Optional<ffi::Function> &body()
{
    /* Never destroyed: it may refer to Python, which is gone by then. */
    static auto *function = new ffi::Optional<ffi::Function>();
    return *function;
}

static void run_body()
{
    if (body().has_value())
        body().value()();
}

static void set_body(ffi::Optional<ffi::Function> function)
{
    body() = std::move(function);
}

class Runner : public ffi::ModuleObj
{
  public:
    explicit Runner(const char *kind) : kind_(kind)
    {
    }

    const char *kind() const final
    {
        return kind_;
    }

    ffi::Optional<ffi::Function> GetFunction(const ffi::String &) final
    {
        return ffi::Function::FromPacked([](ffi::PackedArgs, ffi::Any *) { run_body(); });
    }

  private:
    const char *kind_;
};

static ffi::Module init(const ffi::String &kind)
{
    return ffi::Module(ffi::make_object<Runner>(
        kind == "fused_moe_runner" ? "fused_moe_runner" : "fp8_blockscale_gemm_runner"));
}

/* Like a compiled CuTe DSL kernel: a function that is looked up in no module. */
static ffi::Function unnamed()
{
    return ffi::Function::FromPacked([](ffi::PackedArgs, ffi::Any *) { run_body(); });
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(unnamed, unnamed);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(set_body, set_body);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(init, init);

extern "C" int any_entry_point(void *, const TVMFFIAny *, int32_t, TVMFFIAny *)
{
    TVM_FFI_SAFE_CALL_BEGIN();
    run_body();
    TVM_FFI_SAFE_CALL_END();
}

#define ENTRY_POINT(name)                                                                          \
    extern "C" TVM_FFI_DLL_EXPORT __attribute__((alias("any_entry_point"))) int __tvm_ffi_##name(  \
        void *, const TVMFFIAny *, int32_t, TVMFFIAny *);

ENTRY_POINT(op)
ENTRY_POINT(other_op)
ENTRY_POINT(append_paged_kv_cache)
ENTRY_POINT(append_paged_mla_kv_cache)
ENTRY_POINT(bmm_fp8)
ENTRY_POINT(bmm_fp8_run_with_algo)
ENTRY_POINT(bmm_fp8_run_with_descriptor)
ENTRY_POINT(cutlass_mla_paged_attention)
ENTRY_POINT(dsv3_fused_a_gemm)
ENTRY_POINT(dsv3_router_gemm)
ENTRY_POINT(fp4_batched_quantize)
ENTRY_POINT(fp4_gemm)
ENTRY_POINT(fp4_quantize)
ENTRY_POINT(fp8_blockwise_scaled_mm)
ENTRY_POINT(fp8_fp4_gemm_nt)
ENTRY_POINT(fp8_gemm)
ENTRY_POINT(fp8_token_head_quantize_append_paged_kv_cache_with_slot_mapping)
ENTRY_POINT(fused_add_rmsnorm_fp8_block_quant)
ENTRY_POINT(fused_add_rmsnorm_quant)
ENTRY_POINT(fused_fp8_qkv_kv_cache)
ENTRY_POINT(gemm_fp8_nt_groupwise)
ENTRY_POINT(get_mn_major_tma_aligned_packed_ue8m0_tensor)
ENTRY_POINT(gptq_marlin_gemm)
ENTRY_POINT(group_gemm_fp8_nt_groupwise)
ENTRY_POINT(group_gemm_mxfp4_nt_groupwise)
ENTRY_POINT(group_gemm_nvfp4_nt_groupwise)
ENTRY_POINT(layernorm_quant)
ENTRY_POINT(m_grouped_fp8_fp4_gemm_nt_contiguous)
ENTRY_POINT(m_grouped_fp8_fp4_gemm_nt_masked)
ENTRY_POINT(moe_wna16_marlin_gemm)
ENTRY_POINT(mxfp8_gemm)
ENTRY_POINT(mxfp8_group_quant)
ENTRY_POINT(mxfp8_quantize)
ENTRY_POINT(nvfp4_kv_quant)
ENTRY_POINT(nvfp4_quant_and_per_token_scale)
ENTRY_POINT(nvfp4_quantize_append_paged_kv_cache)
ENTRY_POINT(nvfp4_quantize_append_paged_kv_cache_with_slot_mapping)
ENTRY_POINT(nvfp4_quantize_append_paged_mla_kv_cache)
ENTRY_POINT(paged_run)
ENTRY_POINT(per_tensor_absmax_fp8)
ENTRY_POINT(per_tensor_quant_fp8)
ENTRY_POINT(per_token_group_quant)
ENTRY_POINT(per_token_group_quant_8bit)
ENTRY_POINT(per_token_group_quant_8bit_v2)
ENTRY_POINT(per_token_quant_fp8)
ENTRY_POINT(ragged_run)
ENTRY_POINT(rmsnorm_quant)
ENTRY_POINT(rope_quantize)
ENTRY_POINT(rope_quantize_append_paged_kv_cache)
ENTRY_POINT(run)
ENTRY_POINT(run_rope_store)
ENTRY_POINT(set_mla_kv_buffer)
ENTRY_POINT(set_mla_kv_concat_q)
ENTRY_POINT(set_mla_kv_concat_q_fp8)
ENTRY_POINT(silu_and_mul_mxfp8_experts_quantize)
ENTRY_POINT(silu_and_mul_scaled_nvfp4_experts_quantize)
ENTRY_POINT(store_cache)
ENTRY_POINT(transform_sf_into_required_layout)
ENTRY_POINT(trtllm_allreduce_fusion)
ENTRY_POINT(trtllm_fp4_block_scale_moe)
ENTRY_POINT(trtllm_fp8_block_scale_moe)
ENTRY_POINT(trtllm_fp8_per_channel_scale_moe)
ENTRY_POINT(trtllm_fp8_per_tensor_scale_moe)
ENTRY_POINT(trtllm_fp8_per_tensor_scale_routed_moe)
ENTRY_POINT(trtllm_gemm)
ENTRY_POINT(trtllm_low_latency_gemm)
ENTRY_POINT(trtllm_mnnvl_allreduce_fusion)
ENTRY_POINT(trtllm_moe_allreduce_fusion)
ENTRY_POINT(trtllm_moe_finalize_allreduce_fusion)
ENTRY_POINT(trtllm_mxint4_block_scale_moe)
ENTRY_POINT(trtllm_paged_attention_context)
ENTRY_POINT(trtllm_paged_attention_decode)
ENTRY_POINT(trtllm_ragged_attention)
ENTRY_POINT(xqa_wrapper)
ENTRY_POINT(xqa_wrapper_mla)
