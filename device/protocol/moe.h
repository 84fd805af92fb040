/* A fused MoE: a token's output is the sum, over its experts, of a routing weight times
 * down(activation(gate, up)). shim/rules/mlp_binding.c builds this from a rule, and proves that all
 * it describes lies inside the op's tensors. They are dense, as the kernels take them to be, which
 * lets it fit in two slots of a job. */
#pragma once

#include "device/format/region.h"

enum { QS_MAX_TOP_K = 32, QS_MAX_EXPERT_GROUPS = 32 };

enum qs_routing_source {
    QS_FROM_LOGITS,
    QS_FROM_IDS,
    QS_FROM_PACKED_IDS, /* a 16-bit id above a BF16 weight */
};

enum qs_score { QS_RAW_SCORE, QS_SOFTMAX_SCORE, QS_SIGMOID_SCORE };

struct qs_routing {
    const void *choices; /* a row for each token: its logits or its ids */
    const void *numbers; /* the ids' weights or the experts' biases; may be null */
    float scale;
    uint32_t first_expert;               /* the global number of the op's first */
    uint16_t stack;                      /* the op's own experts */
    uint16_t experts;                    /* that have a logit */
    uint8_t source;                      /* enum qs_routing_source */
    uint8_t logit_format, number_format; /* enum qs_format */
    uint8_t score;                       /* enum qs_score */
    uint8_t top_k, shared;               /* shared experts follow the others, with weight 1 */
    uint8_t groups, top_groups;          /* 0 unless the choice is limited to the best groups */
    bool ranks_logits;                   /* and not scores, so the bias is added to those */
    bool normalizes;
    bool weighs_input; /* and not the expert's result */
};

/* Codes with block scales: the input, or one projection of every expert. Scales and biases are in
 * the order in which the rows are stored. */
struct qs_moe_matrix {
    const uint8_t *codes, *scales, *bias; /* the last two may be null */
    uint32_t rows, columns;               /* of one expert, in values */
    uint32_t panel_bytes;                 /* so much of every row is stored before the next part */
    uint32_t block_columns;
    uint8_t block_rows, bits;
    uint8_t format, scale_format, bias_format; /* enum qs_format */
    uint8_t scale_layout;                      /* enum qs_scale_layout */
};

enum qs_moe_activation {
#define QS_MOE_ACTIVATION(id, name, gated) QS_MOE_##id,
#include "device/protocol/moe_activations.def"
    QS_MOE_ACTIVATION_COUNT
};

enum qs_gate_order { QS_UP_THEN_GATE, QS_GATE_THEN_UP, QS_UP_GATE_INTERLEAVED, QS_NO_GATE };

/* Numbers of which an op may have one for each expert. */
enum qs_expert_number {
    QS_INPUT_FACTOR,
    QS_GATE_UP_FACTOR,
    QS_HIDDEN_FACTOR,
    QS_DOWN_FACTOR,
    QS_GATE_ALPHA,
    QS_UP_BETA,
    QS_CLAMP_LIMIT,
    QS_EXPERT_NUMBERS
};

struct qs_moe_args {
    struct qs_routing routing;
    struct qs_moe_matrix input, gate_up, down;
    const float *token_scales; /* may be null */
    const uint8_t *output;
    const float *numbers[QS_EXPERT_NUMBERS]; /* where null, `defaults` has the number */
    float defaults[QS_EXPERT_NUMBERS];
    uint32_t output_columns;
    uint8_t per_expert;    /* a bit for each of `numbers` that is not one for all experts */
    uint8_t output_format; /* enum qs_format */
    uint8_t activation;    /* enum qs_moe_activation */
    uint8_t order;         /* enum qs_gate_order */
    uint8_t shuffle;       /* rows in a group that TRT-LLM's shuffle has permuted; or 0 */
    uint8_t rounding;      /* the format to which the kernel may round activations */
    bool is_static;        /* the factors bring activations into that format's range */
    bool is_folded;        /* as the rule word `folded` says */
};
