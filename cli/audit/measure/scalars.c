/* Single values of a scale. */
#include <math.h>

#include "cli/audit/measure/measure.h"
#include "device/format/decode.h"

bool qs_scale_range(const struct qs_tensor *scale, float *least, float *most)
{
    if (!scale || !scale->least_inverted)
        return false;
    *least = qs_decode(scale->format, (uint32_t)~scale->least_inverted);
    *most = qs_decode(scale->format, (uint32_t)scale->most);
    return true;
}

bool qs_dequantizing_range(const struct qs_tensor *scale, float *least, float *most)
{
    if (!qs_scale_range(scale, least, most))
        return false;
    if (qs_is_inverted(scale->stored->name)) {
        float largest = *most;
        *most = 1 / *least;
        *least = 1 / largest;
    }
    return true;
}

float qs_value_at(const struct qs_tensor *tensor, uint64_t index)
{
    uint32_t code = 0, bytes = tensor->stored->bits / 8;
    if (tensor->format == QS_NOT_A_FORMAT || !bytes ||
        !qs_safetensors_read(&tensor->shard->file, tensor->stored, index * bytes, &code, bytes))
        return NAN;
    return qs_decode(tensor->format, code);
}

float qs_scale_at(const struct qs_tensor *scale, uint64_t index)
{
    float least, value;
    if (!qs_scale_range(scale, &least, &value))
        return 0;
    if (scale->stored->elements > 1)
        value = qs_value_at(scale, index);
    if (!isnormal(value) || value < 0)
        return 0;
    return qs_is_inverted(scale->stored->name) ? 1 / value : value;
}

float qs_scalar(const struct qs_tensor *scale)
{
    return scale && scale->stored->elements == 1 ? qs_scale_at(scale, 0) : 0;
}
