/* Defines the common quantization methods, and infers a module's method from its dtypes. */
#include "cli/checkpoint/method.h"

#include <stdio.h>

const struct qs_method qs_plain = {.name = "unquantized", .coding = QS_CODING_PLAIN};

#define METHOD(id, title, codes, format, scales, ...)                                              \
    const struct qs_method id = {.name = (title),                                                  \
                                 .coding = (codes),                                                \
                                 .scale_format = (format),                                         \
                                 .needs = (scales),                                                \
                                 .granularity = __VA_ARGS__}

METHOD(qs_fp8, "FP8", QS_CODING_FP8, QS_FP32, QS_HAS(SCALE), {0});
METHOD(qs_int8, "INT8", QS_CODING_INT8, QS_FP32, QS_HAS(SCALE), {0});
METHOD(qs_mxfp8, "MXFP8", QS_CODING_FP8, QS_E8M0, QS_HAS(SCALE), QS_BLOCKS(1, 32));
METHOD(qs_mxfp4, "MXFP4", QS_CODING_FP4, QS_E8M0, QS_HAS(SCALE), QS_BLOCKS(1, 32));
METHOD(qs_nvfp4, "NVFP4", QS_CODING_FP4, QS_E4M3, QS_HAS(SCALE) | QS_HAS(GLOBAL), QS_BLOCKS(1, 16));

/* A small weight fits several granularities, so an inferred one is not compared. */
bool qs_methods_agree(const struct qs_method *left, const struct qs_method *right)
{
    if (left->is_inferred || right->is_inferred)
        return left->coding == right->coding && left->scale_format == right->scale_format;
    return strcmp(left->name, right->name) == 0 && left->needs == right->needs &&
           left->granularity.kind == right->granularity.kind &&
           left->granularity.rows == right->granularity.rows &&
           left->granularity.columns == right->granularity.columns;
}

static bool is_dtype(const struct qs_stored *tensor, const char *dtype)
{
    return strcmp(tensor->dtype, dtype) == 0;
}

bool qs_can_hold(const struct qs_stored *weight, enum qs_coding coding)
{
    switch (coding) {
    case QS_CODING_PLAIN:
        return weight->bits >= 16 && strchr("BFC", weight->dtype[0]);
    case QS_CODING_FP8:
        return weight->bits == 8 && weight->dtype[0] == 'F' && weight->format != QS_E8M0;
    case QS_CODING_FP4:
        return is_dtype(weight, "U8") || is_dtype(weight, "I8") || is_dtype(weight, "F4");
    case QS_CODING_INT8:
        return is_dtype(weight, "I8");
    case QS_CODING_PACKED_INT:
        return is_dtype(weight, "I32");
    default:
        return true;
    }
}

static struct qs_method suggested(const struct qs_stored *weight, const struct qs_stored *scale,
                                  bool has_global)
{
    bool has_exponents = scale && (scale->format == QS_E8M0 || is_dtype(scale, "U8"));
    if (qs_can_hold(weight, QS_CODING_PLAIN))
        return qs_plain;
    if (qs_can_hold(weight, QS_CODING_FP8))
        return has_exponents && scale->elements * 32 == weight->elements ? qs_mxfp8 : qs_fp8;
    if (qs_can_hold(weight, QS_CODING_FP4) && (has_global || (scale && scale->format == QS_E4M3)))
        return qs_nvfp4;
    if (qs_can_hold(weight, QS_CODING_FP4) && has_exponents)
        return qs_mxfp4;
    if (qs_can_hold(weight, QS_CODING_INT8) && scale)
        return qs_int8;
    return (struct qs_method){.name = weight->dtype, .coding = QS_CODING_UNKNOWN};
}

struct qs_method qs_infer_method(const struct qs_stored *weight, const struct qs_stored *scale,
                                 bool has_global)
{
    struct qs_method method = suggested(weight, scale, has_global);
    method.is_inferred = true;
    return method;
}

struct qs_name qs_granularity_text(struct qs_granularity granularity)
{
    static const char *const words[] = {[QS_NO_GRANULARITY] = "",
                                        [QS_PER_TENSOR] = "per tensor",
                                        [QS_PER_ROW] = "per channel",
                                        [QS_PER_EXPERT] = "per expert",
                                        [QS_PER_SHARD] = "per half of an expert"};
    struct qs_name phrase;
    if (granularity.kind == QS_PER_BLOCK)
        snprintf(phrase.text, sizeof phrase.text, "per %u x %u block", granularity.rows,
                 granularity.columns);
    else
        snprintf(phrase.text, sizeof phrase.text, "%s", words[granularity.kind]);
    return phrase;
}

struct qs_name qs_method_text(const struct qs_method *method)
{
    struct qs_name words;
    bool shows_granularity = method->granularity.kind && method->scale_format == QS_FP32;
    snprintf(words.text, sizeof words.text, "%.100s%s%.100s", method->name,
             shows_granularity ? " " : "",
             shows_granularity ? qs_granularity_text(method->granularity).text : "");
    return words;
}
