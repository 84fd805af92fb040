/* A TVM-FFI module whose functions do nothing, so that a call costs only its checks. */
#include <tvm/ffi/c_api.h>

#define DO_NOTHING(name)                                                                           \
    TVM_FFI_DLL_EXPORT int __tvm_ffi_##name(void *self, const TVMFFIAny *arguments, int32_t count, \
                                            TVMFFIAny *result)                                     \
    {                                                                                              \
        (void)self, (void)arguments, (void)count, (void)result;                                    \
        return 0;                                                                                  \
    }

DO_NOTHING(scan)
DO_NOTHING(scan_scales)
