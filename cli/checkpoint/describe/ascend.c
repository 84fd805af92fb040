/* Reads the description that Ascend's ModelSlim writes, which gives a type for each tensor. */
#include "cli/checkpoint/describe/conventions.h"

static const struct qs_method w8a8 = {.name = "W8A8",
                                      .coding = QS_CODING_INT8,
                                      .scale_format = QS_FP32,
                                      .needs = QS_HAS(INPUT) | QS_HAS(PRODUCT)};

static const struct qs_algorithm algorithms[] = {{"FLOAT", &qs_plain, {0}, 0},
                                                 {"W8A8", &w8a8, QS_BY(ROW), 0},
                                                 {"W8A8S", &w8a8, QS_BY(ROW), 0},
                                                 {"W8A8_MIX", &qs_int8, QS_BY(ROW), 0},
                                                 {"W8A8_DYNAMIC", &qs_int8, QS_BY(ROW), 0},
                                                 {"W8A16", &qs_int8, {0}, 0},
                                                 {"W8A8FP8_DYNAMIC", &qs_fp8, QS_BY(ROW), 0},
                                                 {"W8A8_MXFP8", &qs_mxfp8, {0}, 0},
                                                 {"W4A4_MXFP4", &qs_mxfp4, {0}, 0},
                                                 {"W4A8_MXFP", &qs_mxfp4, {0}, 0},
                                                 {"W4A16_MXFP4", &qs_mxfp4, {0}, 0},
                                                 {0}};

bool qs_describe_ascend(struct qs_description *description, json_t *config)
{
    struct qs_granularity group = qs_mxfp8.granularity;
    if (!qs_read_group(description, config, &group))
        return false;
    description->lists_every_tensor = true;
    QS_FOR_MEMBERS (config, tensor, type) {
        if (!qs_is_within_name_limits(tensor))
            return QS_MISDESCRIBED(description, "the name `%.80s` is too long", tensor);
        struct qs_name module;
        enum qs_slot slot = qs_split_tensor_name(tensor, &module);
        bool is_kv = slot == QS_SLOT_K || slot == QS_SLOT_V;
        if (slot != QS_SLOT_WEIGHT && !is_kv)
            continue;
        if (!json_string_length(type))
            return QS_MISDESCRIBED(description, "the type of `%s` is not a name", tensor);
        json_object_set(description->listed, tensor, json_null());
        if (is_kv)
            continue;
        struct qs_method method = qs_method_named(algorithms, json_string_value(type));
        if (method.scale_format == QS_E8M0)
            method.granularity = group;
        if (!qs_add_module(description, module.text, method))
            return false;
    }
    return json_object_size(description->listed) ||
           QS_MISDESCRIBED(description, "it gives the type of no weight");
}
