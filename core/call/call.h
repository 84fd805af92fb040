/* Describes a hooked call in one form, whatever library and ABI it came through. A member that a
 * check reads needs a row in dump_fields.c too. */
#pragma once

#include "core/call/granularity.h"
#include "core/call/ops.h"
#include "device/protocol/attention.h"
#include "device/protocol/indices.h"
#include "device/protocol/moe.h"
#include "device/protocol/state.h"

/* In a 4-bit format, an element of a view is a byte that holds two values. */
struct qs_view {
    const void *data;
    enum qs_format format;
    enum qs_layout layout;
    int rank;
    int64_t shape[QS_MAX_RANK];
    int64_t stride[QS_MAX_RANK]; /* in elements; unused in a swizzled layout */
};

/* How a kernel applies a scale. All zeros leaves that to the shapes. */
struct qs_scale_use {
    struct qs_granularity granularity;
    uint32_t reach;            /* bytes from its address to the end of what was passed */
    uint8_t of;                /* the index of its data among the operands, plus one */
    uint8_t power_of_two_from; /* as in qs_scaled_tensor */
    bool is_bare;   /* dense, in its granularity's order. If false, the view is [rows, blocks] */
    bool is_factor; /* a plain multiplier that no quantizer made, so any value is valid */
    bool is_packed; /* it came several to an integer */
};

struct qs_call_operand {
    struct qs_view view;
    struct qs_shape_mismatch shape_mismatch;
    struct qs_scale_use use;
    struct qs_indices groups; /* pick, for each part of the data, a row of this scale */
    const char *name;         /* valid for the life of the process */
    enum qs_role role;
    bool written;
    bool is_static;    /* a constant of the model, but not a weight */
    bool is_cache;     /* paged: only some of its entries are ever scanned */
    bool is_guessed;   /* passed as raw bytes, so the format is its rule's default */
    bool is_unscanned; /* only the multiplication reads it */
    bool is_asserted; /* the kernel asserts on a scale that is no power of two where it needs one */
    bool has_token_axis;
    uint8_t token_axis;
    const float *gate; /* as in qs_operand */
};

enum { QS_NO_OPERAND = -1 };

/* A quantizer: which of its operands are source and result, and how the result is decoded. */
struct qs_quantization {
    int source, result, scales;               /* among the call's operands */
    enum qs_format code_format, scale_format; /* no operand of a fake quantizer has these */
    bool is_static;                           /* no block scales, only the global one */
    int64_t block;
    double epsilon;

    struct qs_label global_label; /* with no name if there is no global scale */
    enum qs_global_form global_form;
    const float *global; /* if null, `global_number` is the scale */
    int64_t global_count;
    double global_number;
};

/* A dense or grouped GEMM: output = routing * (alpha * input . weight + bias), where each factor is
 * its codes times its scale. docs/extending.md explains the members, as words of a `multiplies`
 * line. */
struct qs_multiplication {
    bool is_known;
    bool promotes;        /* partial sums move to FP32, even without block scales */
    bool is_packed;       /* the weight's layout is the kernel's own */
    bool is_gated;        /* a gated activation follows, and halves the output's columns */
    bool quantizes_input; /* the op rounds its 16-bit input to E4M3, in blocks of 128 */
    bool weight_is_nk, weight_is_kn; /* if neither, the sum runs along its contiguous axis */
    bool has_sorted_input, has_sorted_output, has_transposed_scales, has_spaced_scales;
    /* Each is an index into the call's operands, or QS_NO_OPERAND. */
    int input, weight, output;
    int input_scale, weight_scale, alpha, bias, routing;
    int top_k, tile, splits; /* 0 if not given */
    double alpha_number;     /* used if `alpha` is QS_NO_OPERAND */
    struct qs_rows rows;     /* with the lists of device/protocol/activations.h */
};

static inline bool qs_is_recomputable(const struct qs_multiplication *multiplication)
{
    return multiplication->is_known && !multiplication->is_packed && !multiplication->is_gated;
}

/* How much of a fused MoE its rule describes for this call. */
enum qs_mlp_knowledge {
    QS_NO_MLP, /* the op is none */
    QS_OPAQUE_MLP,
    QS_ENDS_OF_MLP, /* its input, routing and output */
    QS_WHOLE_MLP,
};

struct qs_fused_moe {
    enum qs_mlp_knowledge known;
    int output; /* among the call's operands */
    bool has_bias;
    struct qs_moe_args args;
};

enum { QS_CURRENT_DEVICE = -1 };

/* Optional facts that a rule gives about an op. All zeros means none. */
struct qs_call_traits {
    struct qs_attention attention; /* at `deep`; with no query if no `attends` line fits */
    struct qs_fused_moe moe;
    struct qs_rows rows;
    struct qs_kv_factors kv;
    bool warms_up; /* the op is called on uninitialised weights before the run is armed */
    bool receives; /* its outputs hold other ranks' data too */
    bool prepares; /* the op's own kernel is the thread's next launch */
    bool has_tactic;
    int32_t tactic;
    int quantization_count;
    enum qs_outcome quantizations_outcome; /* of binding `quantizations` */
    struct qs_quantization quantizations[QS_MAX_QUANTIZATIONS];
    struct qs_multiplication multiplication;
};

struct qs_call {
    struct qs_op *op;
    struct qs_call_traits traits;
    bool expects_results;            /* more outputs are added once the op has returned them */
    bool is_skipped_warm_up;         /* so the kernels that it launches are skipped too */
    enum qs_outcome results_outcome; /* of adding those outputs */
    /* For a call that could not be described: what its tensors showed. If they could not be read,
     * `is_placed` is false, and nothing is known of its device or stream. */
    bool has_low_precision, has_byte_matrix, is_placed;
    bool on_gpu;
    int device; /* an ordinal, or QS_CURRENT_DEVICE */
    void *stream;
    int count;
    struct qs_call_operand operands[QS_MAX_OPERANDS];
};

/* The first operand of each role, or null. */
struct qs_primary_operands {
    const struct qs_call_operand *input, *weight, *output, *cache;
};

struct qs_format_info {
    const char *name;
    uint32_t bits, special, payload;
};

extern const struct qs_format_info qs_formats[QS_FORMAT_COUNT];
extern const char *const qs_role_names[QS_ROLE_COUNT];

/* QS_FORMAT_COUNT if no format has the name. */
enum qs_format qs_format_named(const char *name);

int64_t qs_element_bytes(enum qs_format format);
struct qs_codes qs_codes_of(enum qs_format format);
int64_t qs_values_per_element(const struct qs_view *view);
int64_t qs_view_elements(const struct qs_view *view);
void qs_view_make_dense(struct qs_view *view);
bool qs_view_is_dense(const struct qs_view *view);
void qs_swap_last_axes(struct qs_view *view);

/* The bytes that a view with elements spans, padding included, relative to its `data`. */
struct qs_extent {
    int64_t begin, end;
};
struct qs_extent qs_view_extent(const struct qs_view *view);

/* The bytes from the view's `data` to its end, capped at INT32_MAX. */
uint32_t qs_view_reach(const struct qs_view *view);

/* QS_NOTE if the scale fits its data. */
enum qs_severity qs_severity_of_mismatch(const struct qs_shape_mismatch *shape_mismatch);

/* The worst severity among a call's scales. */
enum qs_severity qs_shape_severity(const struct qs_call *call);

/* The data that a scale which the op reads belongs to, or null. Without `of=`, that is the only
 * matrix of the scale's side. Any such matrix will do for a single scale. */
const struct qs_call_operand *qs_data_of_scale(const struct qs_call *call,
                                               const struct qs_call_operand *scale);
