/* Tells quantizer calls on weights from those on activations. Before the model's first op, every
 * call is assumed to be on a weight; after it, only a run of calls on tensors shaped like known
 * weights. A call counts as an activation's after all if the next op takes its output, or if it is
 * one of a chain of calls with the same row count. */
#include "core/sites/loading.h"

#include "base/handle_map.h"
#include "base/runtime.h"

enum { REMEMBERED_CALLS = 1 << 16, SHORTEST_RELOAD = 4, SHORTEST_CHAIN = 3 };

struct matrix {
    int64_t rows, columns;
};

static struct {
    _Atomic uint32_t latest, decided; /* calls up to `decided` are classified */
    atomic_bool model_has_run;
    bool is_activation[REMEMBERED_CALLS];
    struct matrix input; /* of the latest call */
    const void *output;
    uint32_t chain_start; /* of the run of calls with the latest row count */
    bool chain_changes_width;
    struct qs_handle_map weight_shapes; /* a set */
} state;

/* The last two axes, counted in values. */
static struct matrix last_axes(const struct qs_view *view)
{
    return (struct matrix){view->rank > 1 ? view->shape[view->rank - 2] : 1,
                           view->shape[view->rank - 1] * qs_values_per_element(view)};
}

/* Those two extents in one word, the longer first: weights are often transposed. */
static const void *shape_key(const struct qs_view *view)
{
    uint64_t rows = last_axes(view).rows, columns = last_axes(view).columns;
    return (const void *)(rows > columns ? rows << 32 | columns : columns << 32 | rows);
}

static struct matrix as_matrix(const struct qs_view *view)
{
    int64_t columns = view->shape[view->rank - 1];
    return (struct matrix){qs_view_elements(view) / columns, columns};
}

static void mark_activations(uint32_t first)
{
    for (uint32_t number = first; number <= state.latest; number++)
        state.is_activation[number % REMEMBERED_CALLS] = true;
}

static uint32_t note_quantizer(const struct qs_primary_operands *primary)
{
    if (state.model_has_run &&
        !qs_handle_get(&state.weight_shapes, shape_key(&primary->input->view)))
        return 0;
    struct matrix input = as_matrix(&primary->input->view);
    uint32_t number = state.latest + 1;
    if (input.rows != state.input.rows || state.latest == state.decided) {
        state.chain_start = number;
        state.chain_changes_width = false;
    } else {
        state.chain_changes_width |= input.columns != state.input.columns;
    }
    state.input = input;
    state.output = primary->output ? primary->output->view.data : NULL;
    state.is_activation[number % REMEMBERED_CALLS] = false;
    state.latest = number;
    if (state.chain_changes_width && number - state.chain_start + 1 >= SHORTEST_CHAIN) {
        mark_activations(state.chain_start);
        state.chain_start = number + 1 - SHORTEST_CHAIN;
    }
    return number;
}

static bool is_too_short(void)
{
    return state.model_has_run && state.latest - state.decided < SHORTEST_RELOAD;
}

static void note_consumer(const struct qs_primary_operands *primary)
{
    const struct qs_view *input = primary->input ? &primary->input->view : NULL;
    if (is_too_short()) {
        mark_activations(state.decided + 1);
    } else if (input && state.latest != state.decided) {
        /* If a KV write follows a quantizer, the GEMMs between them were not hooked. */
        if (primary->cache && input->shape[0] == state.input.rows)
            mark_activations(state.chain_start);
        else if (input->data == state.output ||
                 (primary->weight && primary->weight->view.data != state.output &&
                  as_matrix(input).rows == state.input.rows &&
                  last_axes(input).rows * last_axes(input).columns ==
                      state.input.rows * state.input.columns))
            mark_activations(state.latest);
    }
    state.model_has_run = true;
    state.decided = state.latest;
}

uint32_t qs_loading_note_call(const struct qs_call *call, const struct qs_primary_operands *primary,
                              bool site_is_new)
{
    bool quantizes =
        call->op->kind == QS_OP_QUANTIZE && primary->input && !primary->weight && !primary->cache;
    bool consumes = primary->cache || (primary->weight && call->op->kind != QS_OP_QUANTIZE);
    if (!quantizes && !(consumes && (site_is_new || state.latest != state.decided)))
        return 0;
    pthread_mutex_lock(&qs_tables_lock);
    uint32_t number = quantizes ? note_quantizer(primary) : 0;
    if (consumes)
        note_consumer(primary);
    if (consumes && site_is_new && primary->weight)
        qs_handle_set(&state.weight_shapes, shape_key(&primary->weight->view), &state);
    pthread_mutex_unlock(&qs_tables_lock);
    return number;
}

enum qs_quantized qs_loading_verdict(uint32_t number, bool at_exit)
{
    if (number > state.decided && !at_exit)
        return QS_NOT_KNOWN_YET;
    bool is_activation = state.is_activation[number % REMEMBERED_CALLS] ||
                         (number > state.decided && is_too_short());
    return is_activation ? QS_AN_ACTIVATION : QS_A_WEIGHT;
}

void qs_loading_forget(void)
{
    state.latest = state.decided = 0;
    state.model_has_run = false;
    memset(&state.weight_shapes, 0, sizeof state.weight_shapes);
}
