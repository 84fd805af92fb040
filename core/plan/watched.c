/* Folds weights and scales of any layout into stacks of matrices, finds each scale's weight, and
 * says how finely they are sampled. */
#include "core/plan/watched.h"

enum { MOST_BANDS = 16, FEWEST_BAND_ROWS = 16, MOST_STACK = 4096 };

/* Of each tensor on each run. A stack gets at least one for each expert's gate and up projection.
 */
enum { FEWEST_SAMPLES = 64, SAMPLES_OF_SMALL_STACK = 256 };

/* LoRA's matrices have one short side. */
enum { LARGEST_ADAPTER_RANK = 64, LEAST_ADAPTER_ASPECT = 4 };

struct axis {
    int64_t extent, stride; /* in bytes */
};

/* An axis that does not fit is sampled only at its start. */
static struct axis narrowed(struct axis axis)
{
    bool fits = axis.extent <= INT32_MAX && llabs(axis.stride) <= INT32_MAX;
    return fits ? axis : (struct axis){1, 0};
}

/* Takes the stack off the first axis, if that is a multiple of it. Of the others, outer ones that
 * follow one another in memory become the rows. */
static struct qs_matrices fold(const struct qs_view *view, int64_t stack)
{
    int64_t bytes = qs_element_bytes(view->format);
    struct axis axes[QS_MAX_RANK + 1] = {{qs_view_extent(view).end / bytes, bytes}};
    int rank = view->layout == QS_STRIDED ? view->rank : 1, count = 0;
    for (int i = 0; view->layout == QS_STRIDED && i < rank; i++)
        axes[i] = (struct axis){view->shape[i], view->stride[i] * bytes};
    struct axis matrices = {1, 0};
    if (rank && axes[0].extent % stack == 0) {
        axes[0].extent /= stack;
        matrices = (struct axis){stack, stack > 1 ? axes[0].extent * axes[0].stride : 0};
    }
    for (int i = 0; i < rank; i++) {
        if (axes[i].extent == 1)
            continue;
        if (count == 1 && i < rank - 1 && axes[0].stride == axes[i].extent * axes[i].stride &&
            axes[rank - 1].extent > 1)
            axes[0] = (struct axis){axes[0].extent * axes[i].extent, axes[i].stride};
        else
            axes[count++] = axes[i];
    }
    struct axis none = {1, 0};
    struct axis rows = count > 0 ? narrowed(axes[0]) : none;
    struct axis columns = count > 1 ? narrowed(axes[1]) : none;
    return (struct qs_matrices){.base = view->data,
                                .stack_stride = (int32_t)narrowed(matrices).stride,
                                .row_stride = (int32_t)rows.stride,
                                .column_stride = (int32_t)columns.stride,
                                .rows = rows.extent,
                                .columns = columns.extent,
                                .stack = matrices.extent,
                                .bytes = bytes,
                                .format = view->format};
}

static void transpose(struct qs_matrices *tensor)
{
    struct qs_matrices before = *tensor;
    tensor->rows = before.columns;
    tensor->columns = before.rows;
    tensor->row_stride = before.column_stride;
    tensor->column_stride = before.row_stride;
}

/* A column-major matrix of packed words has three axes too, the last for a word's bytes. */
static int64_t stack_of(const struct qs_view *view)
{
    bool is_stack =
        view->rank > 2 && (view->format != QS_INT4 || view->stride[0] > view->stride[1]);
    return is_stack && view->shape[0] <= MOST_STACK ? view->shape[0] : 1;
}

/* Marlin's weight has a row for every 16 inputs, in which an output channel takes 8 or 16 bytes.
 * Its scales have a column for each channel. Returns the channels, or 0 for another layout. */
static uint32_t channels_across(const struct qs_matrices *codes, const struct qs_matrices *scales)
{
    uint64_t channels = scales->columns > 1 ? scales->columns : scales->rows;
    bool fits = codes->columns == 8 * channels || codes->columns == 16 * channels;
    return codes->format == QS_INT4 && fits && scales->rows != codes->rows ? channels : 0;
}

/* Puts output channels along the rows. */
static void orient(struct qs_watched_weight *weight, struct qs_matrices *tensors)
{
    uint32_t across = weight->scales ? channels_across(tensors, &tensors[1]) : 0;
    weight->is_swapped = across || abs(tensors->row_stride) < abs(tensors->column_stride);
    for (int i = 0; weight->is_swapped && i <= weight->scales; i++)
        if (tensors[i].columns > 1)
            transpose(&tensors[i]);
    weight->channels = across ? across : tensors->rows;
}

/* The scale check's slot for a scale, if that numbers the weight's values as its matrices do. */
static uint8_t scaled_slot_of(const struct qs_job *job, const struct qs_matrices *codes, int scale)
{
    QS_FOR_OPERANDS (i, job->header.scaled_tensors) {
        const struct qs_scaled_tensor *scaled = &job->operands[i].scaled;
        if (scaled->scale_operand == scale && scaled->data.base == codes->base &&
            codes->format != QS_INT4 && codes->column_stride == codes->bytes &&
            scaled->rows == (uint64_t)codes->stack * codes->rows)
            return i;
    }
    return QS_NO_SLOT;
}

/* Where a fused op's rule does not say whose a scale is, its weights take turns. */
static void add_scales(const struct qs_call *call, struct qs_plan *plan,
                       const struct qs_call_operand *const *weights, int number)
{
    struct qs_watched *watched = &plan->job.header.watched;
    struct qs_watched_weight *weight = &watched->weights[number];
    int turns = 0;
    QS_FOR_OPERANDS (i, plan->job.header.weights) {
        const struct qs_call_operand *scale = &call->operands[plan->sources[i]];
        if (scale->role != QS_WEIGHT_SCALE || scale->gate)
            continue;
        const struct qs_call_operand *owner = scale->use.of
                                                  ? &call->operands[scale->use.of - 1]
                                                  : weights[turns++ % watched->weight_count];
        if (owner != weights[number] || weight->scales == QS_WEIGHT_SCALES)
            continue;
        weight->scale_slots[weight->scales++] = i;
        watched->tensors[watched->tensor_count++] = fold(&scale->view, stack_of(&owner->view));
    }
}

static void add_weight(const struct qs_call *call, struct qs_plan *plan,
                       const struct qs_call_operand *const *weights, int number)
{
    struct qs_watched *watched = &plan->job.header.watched;
    struct qs_watched_weight *weight = &watched->weights[number];
    struct qs_matrices *codes = &watched->tensors[watched->tensor_count];
    *weight = (struct qs_watched_weight){weights[number]->name, .tensor = watched->tensor_count++};
    *codes = fold(&weights[number]->view, stack_of(&weights[number]->view));
    add_scales(call, plan, weights, number);
    orient(weight, codes);
    for (int i = 0; i < weight->scales; i++)
        weight->scaled_slots[i] = scaled_slot_of(&plan->job, codes, weight->scale_slots[i]);

    uint32_t bands = qs_least(MOST_BANDS / codes->stack, weight->channels / FEWEST_BAND_ROWS);
    /* A power of two, so that no band holds part of both a gate and an up projection. */
    weight->bands = 1U << (31 - __builtin_clz(qs_most(bands, call->op->kind == QS_OP_MOE ? 2 : 1)));
}

/* A fused MoE has a second stack of matrices. Its biases have two axes. */
static const struct qs_call_operand *second_weight(const struct qs_call *call,
                                                   const struct qs_call_operand *first)
{
    for (const struct qs_call_operand *x = first + 1; x < call->operands + call->count; x++)
        if (call->op->kind == QS_OP_MOE && x->role == QS_WEIGHT && qs_is_present(&x->view) &&
            x->view.rank > 2 && x->view.shape[0] == first->view.shape[0])
            return x;
    return NULL;
}

/* A vector, such as a norm's weight, has no rows. An adapter is loaded, trained and zeroed at will.
 */
static bool has_no_baseline(const struct qs_watched_weight *weight, const struct qs_matrices *codes)
{
    uint64_t shorter = qs_least(codes->rows, codes->columns);
    return shorter == 1 ||
           (!weight->scales && codes->bytes > 1 && shorter <= LARGEST_ADAPTER_RANK &&
            qs_most(codes->rows, codes->columns) >= LEAST_ADAPTER_ASPECT * shorter);
}

void qs_lower_watched(const struct qs_call *call, const struct qs_call_operand *weight,
                      struct qs_plan *plan)
{
    struct qs_watched *watched = &plan->job.header.watched;
    const struct qs_call_operand *weights[QS_WATCHED_WEIGHTS] = {weight,
                                                                 second_weight(call, weight)};
    if (weight->gate || (uintptr_t)weight->view.data % qs_element_bytes(weight->view.format))
        return;
    watched->weight_count = weights[1] ? 2 : 1;
    for (int i = 0; i < watched->weight_count; i++)
        add_weight(call, plan, weights, i);
    if (has_no_baseline(watched->weights, watched->tensors))
        watched->weight_count = 0;

    uint32_t stack = watched->tensors->stack;
    uint32_t each =
        qs_most(qs_divide_up(FEWEST_SAMPLES, stack), 4 * stack <= SAMPLES_OF_SMALL_STACK ? 4 : 2);
    watched->samples = each * stack;
    watched->step = qs_divide_up((uint64_t)1 << 32, watched->samples);
    watched->threads_log2 = __builtin_ctz(QS_THREADS);
    while (watched->tensor_count << watched->threads_log2 > QS_THREADS)
        watched->threads_log2--;
}
