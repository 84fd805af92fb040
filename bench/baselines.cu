/* Two other ways to look for E4M3 NaN, written after the designs of their originals. */
#include <stdint.h>

/* As FlashInfer's NaN-check patch does it: one byte per thread. */
extern "C" __global__ void byte_per_thread(const uint8_t *data, uint64_t bytes, int *found)
{
    uint64_t index = (uint64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (index < bytes && (data[index] & 0x7F) == 0x7F)
        atomicExch(found, 1);
}

static __device__ bool has_nan(ulonglong2 vector)
{
    const uint64_t ones = 0x0101010101010101;
    return (((vector.x & 0x7F * ones) + ones) | ((vector.y & 0x7F * ones) + ones)) & 0x80 * ones;
}

/* As PyTorch's NanCheck does it: eight 16-byte loads in flight per thread, a grid apart. The data
 * must be whole aligned vectors. */
extern "C" __global__ void eight_vectors(const ulonglong2 *data, uint64_t bytes, int *found)
{
    const uint64_t count = bytes / sizeof *data;
    const uint64_t threads = (uint64_t)gridDim.x * blockDim.x;
    uint64_t index = (uint64_t)blockIdx.x * blockDim.x + threadIdx.x;
    bool spoilt = false;
    for (; index + 7 * threads < count; index += 8 * threads) {
        ulonglong2 vectors[8];
#pragma unroll
        for (int i = 0; i < 8; i++)
            vectors[i] = data[index + i * threads];
#pragma unroll
        for (int i = 0; i < 8; i++)
            spoilt |= has_nan(vectors[i]);
    }
    for (; index < count; index += threads)
        spoilt |= has_nan(data[index]);
    if (spoilt)
        atomicExch(found, 1);
}
