/* Turns stored codes into floats, with the processor's vector instructions where it has them. */
#pragma once

#include "cli/checkpoint/safetensors/safetensors.h"

/* The values of enum qs_format, and after them the codes that only files hold. Packed integers
 * have half their range added. */
enum { QS_CODE_INT8 = QS_FORMAT_COUNT + 1, QS_CODE_PACKED_INT8, QS_CODE_PACKED_INT4 };

#if defined(__x86_64__)
#define QS_WIDE __attribute__((target("avx2,fma,f16c")))
/* Every processor that has these two has F16C. */
#define QS_HAS_WIDE() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#else
#define QS_WIDE
#define QS_HAS_WIDE() false
#endif

/* Each `block` values in turn are multiplied by the next of `scales`, and all by `factor`. */
struct qs_scaling {
    const float *scales; /* null for none */
    size_t block;
    float factor;
};

static inline unsigned qs_code_bits(int code)
{
    if (code == QS_E2M1 || code == QS_INT4 || code == QS_CODE_PACKED_INT4)
        return 4;
    return code == QS_FP32 ? 32 : code == QS_FP16 || code == QS_BF16 ? 16 : 8;
}

/* Decodes values `first` to `first + count` of a row whose codes and scales start at value 0. */
void qs_decode_codes(int code, const uint8_t *codes, struct qs_scaling scaling, size_t first,
                     size_t count, float *values);

/* Reads and decodes part of a tensor, which starts on a whole byte. A failure sets errno. */
bool qs_read_values(const struct qs_safetensors *file, const struct qs_stored *tensor, int code,
                    uint64_t first, size_t count, float *values);
