/* The methods that Transformers defines in config.json: fp8, fbgemm_fp8, mxfp8 and mxfp4. */
#include "cli/checkpoint/describe/conventions.h"

static bool read_ignored(struct qs_description *description, json_t *config)
{
    struct qs_patterns *ignored = &description->ignored;
    description->partial_match = QS_PART_MAY_MATCH;
    description->has_quantized_kv = qs_word_is(config, "kv_cache_scheme", "static") ||
                                    qs_word_is(config, "kv_cache_quant_algo", "fp8");
    return qs_add_names(description, ignored, config, "ignored_layers", QS_WILDCARDS, 0) &&
           qs_add_names(description, ignored, config, "modules_to_not_convert", QS_WILDCARDS, 0);
}

static bool has_fp4_experts(const json_t *config)
{
    return qs_word_is(config, "store_dtype", "mxfp4") ||
           qs_word_is(config, "expert_dtype", "fp4") || qs_word_is(config, "expert_dtype", "mxfp4");
}

bool qs_describe_fp8(struct qs_description *description, json_t *config)
{
    struct qs_method method = qs_fp8;
    method.granularity.kind =
        qs_word_is(config, "quant_method", "fp8") ? QS_PER_TENSOR : QS_PER_ROW;
    if (!qs_read_block(description, config, "weight_block_size", &method.granularity))
        return false;
    if (qs_word_is(config, "activation_scheme", "static"))
        method.needs |= QS_HAS(INPUT);
    method.needs_powers_of_two = qs_word_is(config, "scale_fmt", "ue8m0");
    description->for_linears = qs_add_method(description, method);
    if (qs_word_is(config, "moe_quant_algo", "nvfp4"))
        description->for_experts = qs_add_method(description, qs_nvfp4);
    else if (has_fp4_experts(config) || has_fp4_experts(description->root))
        description->for_experts = qs_add_method(description, qs_mxfp4);
    return read_ignored(description, config);
}

bool qs_describe_mx(struct qs_description *description, json_t *config)
{
    if (qs_word_is(config, "quant_method", "mxfp8")) {
        description->for_linears = qs_add_method(description, qs_mxfp8);
        if (qs_word_is(config, "moe_quant_algo", "nvfp4"))
            description->for_experts = qs_add_method(description, qs_nvfp4);
    } else {
        description->for_experts = qs_add_method(description, qs_mxfp4);
        description->for_other_classes = description->for_experts;
    }
    return read_ignored(description, config);
}
