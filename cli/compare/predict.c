/* Turns predictions into products, in two rounds, since an MLP's second needs its first's results.
 */
#include "cli/compare/predict.h"

#include "cli/compare/alpha.h"
#include "cli/compare/terms.h"

struct batch {
    struct qs_target *target;
    QS_LIST(struct qs_product) products;
    QS_LIST(void *) blocks;
    bool is_unread;
};

static void *allocated(struct batch *batch, size_t count, size_t size)
{
    void *block = qs_need(calloc(count, size));
    QS_APPEND(batch->blocks, block);
    return block;
}

static float *read_bias(struct batch *batch, const struct qs_product *product)
{
    const struct qs_matrix *matrix = product->matrix;
    const struct qs_module_tensor *bias = matrix->bias;
    size_t span = (product->outputs - 1) * product->step + 1;
    float *values = allocated(batch, span, sizeof *values);
    uint64_t first =
        matrix->index * (bias->stored->elements / matrix->count) + product->first_output;
    batch->is_unread |=
        !qs_read_values(&bias->shard->file, bias->stored, bias->format, first, span, values);
    for (size_t i = 0; i < product->outputs; i++)
        values[i] = values[i * product->step];
    return values;
}

/* A bias may be added by a later op, unless an activation comes first. Of ranks whose outputs are
 * summed, the first adds it. */
static bool adds_bias(const struct qs_prediction *prediction, const struct qs_slice *slice)
{
    const struct qs_sample_form *form = qs_form_of(prediction->site);
    if (prediction->mistake.kind == QS_BIAS_MISSING || qs_holds_heads(&prediction->sharding))
        return false;
    if (form->function != QS_OF_LINEAR && slice != &prediction->sharding.down)
        return true;
    return form->has_bias && (!slice->first_input || prediction->mistake.kind == QS_BIAS_REPEATED);
}

/* Machete takes its input sorted by the weight's group indices, where Marlin sorts it itself. */
static void unsort_input(struct batch *batch, const struct qs_prediction *prediction,
                         struct qs_product *product)
{
    size_t count = product->inputs;
    if (!product->matrix->groups || !strstr(prediction->site->op, "machete") ||
        count != product->matrix->columns)
        return;
    QS_AUTO int *columns = qs_columns_by_group(product->matrix);
    float *input = allocated(batch, 2 * count, sizeof *input), *squares = input + count;
    batch->is_unread |= !columns;
    for (size_t i = 0; columns && i < count; i++) {
        input[columns[i]] = product->input[i];
        squares[columns[i]] = product->squares ? product->squares[i] : 0;
    }
    product->input = input;
    product->squares = product->squares ? squares : NULL;
}

static struct qs_outputs_of add_product(struct batch *batch, struct qs_prediction *prediction,
                                        const struct qs_term *term, const struct qs_slice *slice,
                                        const float *input, const float *squares)
{
    const struct qs_sharding *sharding = &prediction->sharding;
    const struct qs_projection *projection =
        &qs_expert_of(batch->target, term->expert)->projections[slice->projection];
    bool is_last = qs_form_of(prediction->site)->function != QS_OF_MLP || slice == &sharding->down;
    bool is_cut = is_last && prediction->window && prediction->window < slice->outputs;
    struct qs_product product = {
        .matrix = projection->matrix,
        .is_transposed = projection->is_transposed || sharding->role == QS_HOLDS_KEYS,
        .first_output = projection->first + slice->first_output * projection->step,
        .step = projection->step,
        .outputs = is_cut ? prediction->window : slice->outputs,
        .first_input = slice->first_input,
        .inputs = slice->inputs,
        .input = input,
        .squares = squares};
    *(sharding->role == QS_HOLDS_KEYS ? &product.first_input : &product.first_output) +=
        term->local * sharding->head_rows;
    unsort_input(batch, prediction, &product);
    struct qs_matrix copy = *product.matrix;
    if (qs_apply_mistake(&copy, &prediction->mistake, batch->target, term->expert,
                         slice->projection)) {
        product.matrix = memcpy(allocated(batch, 1, sizeof copy), &copy, sizeof copy);
        prediction->is_changed = true;
    }
    product.out = allocated(batch, product.outputs, sizeof *product.out);
    QS_APPEND(batch->products, product);
    bool has_bias = copy.bias && adds_bias(prediction, slice);
    return (struct qs_outputs_of){product.out, has_bias ? read_bias(batch, &product) : NULL,
                                  product.outputs};
}

static const float *input_of(struct batch *batch, const struct qs_prediction *prediction,
                             const struct qs_recorded_row *row)
{
    const struct qs_mistake *mistake = &prediction->mistake;
    size_t count = qs_form_of(prediction->site)->inputs;
    if (mistake->kind != QS_INPUTS_LOST)
        return row->input;
    float *input =
        memcpy(allocated(batch, count, sizeof *input), row->input, count * sizeof *input);
    memset(input + mistake->first_lost, 0,
           (mistake->end_lost - mistake->first_lost) * sizeof *input);
    return input;
}

static int expert_at(const struct batch *batch, const struct qs_prediction *prediction, int local)
{
    if (prediction->only_expert)
        return prediction->only_expert - 1;
    return prediction->placement
               ? prediction->placement[local]
               : qs_placed_expert(batch->target, prediction->site, &prediction->sharding, local);
}

static void start_term(struct batch *batch, struct qs_prediction *prediction,
                       const struct qs_recorded_row *row, int slot, struct qs_term *term)
{
    const struct qs_sample_form *form = qs_form_of(prediction->site);
    term->local = row->experts[slot];
    if (term->local < 0 || prediction->problem)
        return;
    term->expert = expert_at(batch, prediction, term->local);
    term->routing = form->weighs_input ? 1 : row->routing[slot];
    prediction->problem = qs_expert_of(batch->target, term->expert)->problem;
    /* Alpha is that of the row's first expert. */
    const int32_t *first = row->experts;
    while (*first < 0)
        first++;
    int owner = expert_at(batch, prediction, *first);
    const float *input = input_of(batch, prediction, row);
    for (int i = 0; !prediction->problem && i < prediction->sharding.slice_count; i++) {
        const struct qs_slice *slice = &prediction->sharding.slices[i];
        float factor = qs_input_factor(batch->target, form, row->alpha, owner, slice->projection);
        term->has_free_factor = factor == 0;
        term->input_factors[i] =
            (term->has_free_factor ? 1 : factor) * (form->weighs_input ? row->routing[slot] : 1);
        term->outputs[i] = add_product(batch, prediction, term, slice, input, row->squares);
        if (term->has_free_factor && (form->function != QS_OF_LINEAR || term->outputs[i].bias))
            prediction->problem =
                "its input's scale is folded into a weight's that the checkpoint lacks";
    }
}

static void scale_outputs(const struct qs_outputs_of *outputs, float factor)
{
    for (size_t i = 0; factor != 1 && i < outputs->count; i++) {
        struct qs_estimate *at = &outputs->estimates[i];
        *at = (struct qs_estimate){at->value * factor, at->energy * factor * factor,
                                   at->ceiling * factor * factor};
    }
}

static void continue_term(struct batch *batch, struct qs_prediction *prediction,
                          struct qs_term *term)
{
    const struct qs_sample_form *form = qs_form_of(prediction->site);
    int count = prediction->sharding.slice_count;
    for (int i = 0; i < count; i++)
        scale_outputs(&term->outputs[i], term->input_factors[i]);
    if (prediction->mistake.kind == QS_HALVES_SWAPPED) {
        struct qs_outputs_of last = term->outputs[count - 1];
        term->outputs[count - 1] = term->outputs[count - 2];
        term->outputs[count - 2] = last;
    }
    if (form->function == QS_OF_LINEAR)
        return;
    const struct qs_matrix *matrix = batch->target->experts->matrices;
    struct qs_activation activation = qs_activation_of(batch->target->model, matrix->module);
    if (!activation.kind)
        prediction->problem = "config.json names an activation that is not known";
    if (prediction->mistake.kind == QS_CLAMP_MISSING)
        activation.limit = __builtin_inff();
    /* With the codes of both operands in hand, the first product has at most a requantization. */
    bool has_codes = qs_code_bits((int)form->input_code) <= 8 && matrix->scales.tensor;
    qs_activate(term, count, activation, has_codes ? 0.25F : 1);
    if (form->function != QS_OF_MLP)
        return;
    size_t width = term->outputs->count;
    float *input = allocated(batch, 2 * width, sizeof *input), *squares = input + width;
    for (size_t i = 0; i < width; i++) {
        input[i] = term->outputs->estimates[i].value;
        squares[i] = term->outputs->estimates[i].energy;
    }
    *term->outputs =
        add_product(batch, prediction, term, &prediction->sharding.down, input, squares);
}

static void multiply(struct batch *batch)
{
    batch->is_unread |= !qs_multiply(batch->products.at, batch->products.count);
    batch->products.count = 0;
}

static size_t term_count(const struct qs_prediction *prediction)
{
    return prediction->problem ? 0 : prediction->row_count * qs_form_of(prediction->site)->slots;
}

void qs_predict(struct qs_target *target, struct qs_prediction *predictions, size_t count)
{
    struct batch batch = {.target = target};
    struct qs_term **terms = allocated(&batch, count + 1, sizeof(struct qs_term *));
    for (size_t i = 0; i < count; i++) {
        size_t slots = qs_form_of(predictions[i].site)->slots;
        terms[i] = allocated(&batch, term_count(&predictions[i]) + 1, sizeof **terms);
        for (size_t j = 0; j < term_count(&predictions[i]); j++)
            start_term(&batch, &predictions[i], &predictions[i].rows[j / slots], (int)(j % slots),
                       &terms[i][j]);
    }
    multiply(&batch);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < term_count(&predictions[i]); j++)
            if (terms[i][j].local >= 0)
                continue_term(&batch, &predictions[i], &terms[i][j]);
    multiply(&batch);
    for (size_t i = 0; i < count; i++) {
        if (batch.is_unread)
            predictions[i].problem = "the checkpoint could not be read";
        for (int row = 0; !predictions[i].problem && row < predictions[i].row_count; row++)
            qs_add_segments(&predictions[i], row,
                            terms[i] + row * qs_form_of(predictions[i].site)->slots);
    }
    for (int i = 0; i < batch.blocks.count; i++)
        free(batch.blocks.at[i]);
    free(batch.blocks.at);
    free(batch.products.at);
}

void qs_clear_prediction(struct qs_prediction *prediction)
{
    for (int i = 0; i < prediction->segments.count; i++)
        free(prediction->segments.at[i].tiles);
    free(prediction->segments.at);
    prediction->segments.at = NULL;
    prediction->segments.count = 0;
    prediction->problem = NULL;
    prediction->is_changed = false;
}

double qs_mean_likeness(const struct qs_prediction *prediction)
{
    double sum = 0;
    for (int i = 0; i < prediction->segments.count; i++)
        sum += qs_likeness(qs_moments_of(&prediction->segments.at[i])) / prediction->segments.count;
    return sum;
}
