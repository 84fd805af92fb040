/* A checkpoint as the comparison sees it: its modules under the names that engines give them, and
 * what config.json says of their arithmetic. */
#pragma once

#include "cli/checkpoint/checkpoint.h"

struct qs_activation {
    enum { QS_UNKNOWN_ACTIVATION, QS_SILU, QS_GELU, QS_GELU_TANH, QS_RELU, QS_RELU_SQUARED } kind;
    float limit;     /* of the gate, and of the other half's magnitude; infinite for none */
    float sharpness; /* multiplies the argument of SiLU's sigmoid */
    float shift;     /* is added to the other half */
};

struct qs_model {
    const struct qs_checkpoint *checkpoint;
    json_t *config; /* may be null */
    json_t *by_key;
};

void qs_open_model(struct qs_model *model, const struct qs_checkpoint *checkpoint);
void qs_close_model(struct qs_model *model);

/* A size from config.json, or 0. */
uint64_t qs_model_size(const struct qs_model *model, const char *field);

/* A name without the wrappers and spellings in which engines and exporters differ. The name must be
 * within the limits. */
struct qs_name qs_key_of_name(const char *name);

/* The module with this key, or null. */
__attribute__((format(printf, 2, 3))) const struct qs_module *
qs_module_by_key(const struct qs_model *model, const char *format, ...);

/* gpt-oss interleaves its experts' gate and up rows, and has an activation of its own. */
bool qs_is_gpt_oss(const struct qs_model *model, const struct qs_module *gate_up);

struct qs_activation qs_activation_of(const struct qs_model *model,
                                      const struct qs_module *gate_up);
