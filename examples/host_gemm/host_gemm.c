/* A TVM-FFI module with one kernel: out[M, N] = x[M, K] * w[N, K]^T on the CPU, where x and out are
 * FP32 and w is MXFP8 (E4M3 codes with an E8M0 scale per 32), passed as bytes. */
#include <math.h>
#include <stdint.h>
#include <tvm/ffi/c_api.h>

enum { X, WEIGHT, SCALE, OUT, ARGUMENT_COUNT, BLOCK = 32 };

static float from_e4m3(uint8_t code)
{
    int exponent = code >> 3 & 15;
    int mantissa = code & 7;
    float size = exponent ? ldexpf((float)(8 + mantissa), exponent - 10) : (float)mantissa / 512;
    if ((code & 0x7F) == 0x7F)
        return NAN;
    return code & 0x80 ? -size : size;
}

static float from_e8m0(uint8_t code)
{
    return code == 0xFF ? NAN : ldexpf(1, code - 127);
}

static float dot(const float *x, const uint8_t *weight, const uint8_t *scale, int64_t k)
{
    float sum = 0;
    for (int64_t block = 0; block < k / BLOCK; block++) {
        float part = 0;
        for (int64_t i = block * BLOCK; i < (block + 1) * BLOCK; i++)
            part += x[i] * from_e4m3(weight[i]);
        sum += part * from_e8m0(scale[block]);
    }
    return sum;
}

TVM_FFI_DLL_EXPORT int __tvm_ffi_linear(void *self, const TVMFFIAny *arguments, int32_t count,
                                        TVMFFIAny *result)
{
    (void)self;
    (void)result;
    const DLTensor *tensors[ARGUMENT_COUNT];
    for (int i = 0; i < ARGUMENT_COUNT; i++) {
        if (count != ARGUMENT_COUNT || arguments[i].type_index != kTVMFFITensor) {
            TVMFFIErrorSetRaisedFromCStr("TypeError", "expected four dense tensors");
            return -1;
        }
        tensors[i] = (const DLTensor *)(arguments[i].v_obj + 1);
    }
    int64_t m = tensors[X]->shape[0];
    int64_t k = tensors[X]->shape[1];
    int64_t n = tensors[WEIGHT]->shape[0];
    const float *x = tensors[X]->data;
    const uint8_t *weight = tensors[WEIGHT]->data;
    const uint8_t *scale = tensors[SCALE]->data;
    float *out = tensors[OUT]->data;
    for (int64_t row = 0; row < m; row++)
        for (int64_t column = 0; column < n; column++)
            out[row * n + column] =
                dot(x + row * k, weight + column * k, scale + column * k / BLOCK, k);
    return 0;
}
