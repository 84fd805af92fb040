/* A stand-in for FlashInfer's modules, loaded by the real TVM-FFI under their file names. It
 * exports their functions and runners; each takes any arguments and runs the body that the test has
 * set. */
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

TVM_FFI_DLL_EXPORT_TYPED_FUNC(set_body, set_body);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(init, init);

#define ENTRY_POINT(name)                                                                          \
    extern "C" TVM_FFI_DLL_EXPORT int __tvm_ffi_##name(void *, const TVMFFIAny *, int32_t,         \
                                                       TVMFFIAny *)                                \
    {                                                                                              \
        TVM_FFI_SAFE_CALL_BEGIN();                                                                 \
        run_body();                                                                                \
        TVM_FFI_SAFE_CALL_END();                                                                   \
    }

ENTRY_POINT(op)
ENTRY_POINT(other_op)
ENTRY_POINT(bmm_fp8)
ENTRY_POINT(bmm_fp8_run_with_algo)
ENTRY_POINT(bmm_fp8_run_with_descriptor)
ENTRY_POINT(fp4_gemm)
ENTRY_POINT(fp4_quantize)
ENTRY_POINT(mxfp8_gemm)
ENTRY_POINT(mxfp8_quantize)
ENTRY_POINT(trtllm_fp4_block_scale_moe)
ENTRY_POINT(trtllm_fp8_block_scale_moe)
ENTRY_POINT(trtllm_fp8_per_channel_scale_moe)
ENTRY_POINT(trtllm_fp8_per_tensor_scale_moe)
ENTRY_POINT(trtllm_fp8_per_tensor_scale_routed_moe)
ENTRY_POINT(trtllm_mxint4_block_scale_moe)
