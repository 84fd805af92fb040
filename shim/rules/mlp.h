/* The settings of a rule's `routes` and `mlp` lines, which describe a fused MoE. */
#pragma once

#include "shim/rules/binding.h"

enum qs_mlp_setting {
#define QS_MLP_SETTING(id, name, words) QS_MLP_##id,
#include "shim/rules/mlp_settings.def"
    QS_MLP_SETTING_COUNT
};

enum qs_mlp_layout { QS_MLP_LINEAR, QS_MLP_TRANSPOSED, QS_MLP_128X4, QS_MLP_128X128, QS_MLP_ROW };

/* For one call. A word is its number in its list. */
struct qs_mlp_settings {
    struct qs_value values[QS_MLP_SETTING_COUNT];
    struct qs_reference references[QS_MLP_SETTING_COUNT];
};

/* False if the rule has no such line. */
bool qs_gather_mlp_settings(const struct qs_binding *binding, struct qs_mlp_settings *settings);

/* `absent` if the setting is None, and -1 unless it is a whole number from 0 to `most`. */
int qs_whole_setting(const struct qs_mlp_settings *settings, enum qs_mlp_setting which, int most,
                     int absent);

/* The elements of a dense, aligned tensor on the call's device, and 0 for any other value. */
int64_t qs_dense_elements(const struct qs_value *value, const struct qs_call *call);

/* For an op with so many tokens, and so many experts of its own. */
bool qs_bind_routing(const struct qs_mlp_settings *settings, const struct qs_call *call,
                     int64_t tokens, int64_t stack, struct qs_routing *routing);
