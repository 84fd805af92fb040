/* Exports SGLang's KV writer for one row width, as its JIT compiler would. */
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include "elementwise/kvcache.cuh"

using Writer = sglang::StoreKVCacheKernel<ROW_BYTES, ROW_BYTES, THREADS, true>;
TVM_FFI_DLL_EXPORT_TYPED_FUNC(store_cache, Writer::run);
