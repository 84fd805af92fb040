/* Hands the checks' decoder to tests/checks/test_decode.py. */
#include "device/format/decode.h"

void decode(int format, const uint32_t *codes, float *values, int count);

void decode(int format, const uint32_t *codes, float *values, int count)
{
    for (int i = 0; i < count; i++)
        values[i] = qs_decode((enum qs_format)format, codes[i]);
}
