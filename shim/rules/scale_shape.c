/* Checks a scale's shape against its data. Most kernels get a bare pointer, so only the layout in
 * memory counts: any view of the right bytes fits, and so does a longer buffer that starts with
 * them. */
#include "shim/rules/views.h"

static struct qs_shape shape_of(const struct qs_view *view)
{
    struct qs_shape shape = {.rank = (uint8_t)view->rank};
    for (int axis = 0; axis < view->rank; axis++)
        shape.extent[axis] = view->shape[axis];
    return shape;
}

static uint64_t count_of(const struct qs_shape *shape)
{
    return qs_elements_from(shape, 0);
}

/* The axes that step through memory, slowest first. */
static struct qs_view in_memory_order(const struct qs_view *view)
{
    struct qs_view stored = {.format = view->format};
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == 1 || view->stride[axis] == 0)
            continue;
        int at = stored.rank++;
        for (; at && stored.stride[at - 1] < view->stride[axis]; at--) {
            stored.shape[at] = stored.shape[at - 1];
            stored.stride[at] = stored.stride[at - 1];
        }
        stored.shape[at] = view->shape[axis];
        stored.stride[at] = view->stride[axis];
    }
    return stored;
}

/* The fastest axes, up to the first gap. */
static struct qs_shape first_run(const struct qs_view *view)
{
    struct qs_view stored = in_memory_order(view);
    int first = stored.rank;
    for (int64_t step = 1; first && stored.stride[first - 1] == step; first--)
        step *= stored.shape[first - 1];
    struct qs_shape run = {.rank = 0};
    for (int axis = first; axis < stored.rank; axis++)
        run.extent[run.rank++] = stored.shape[axis];
    return run;
}

static struct qs_shape squeezed(struct qs_shape shape)
{
    int rank = shape.rank;
    shape.rank = 0;
    for (int axis = 0; axis < rank; axis++)
        if (shape.extent[axis] != 1)
            shape.extent[shape.rank++] = shape.extent[axis];
    return shape;
}

static struct qs_shape basis_of(const struct qs_view *data)
{
    struct qs_shape basis = shape_of(data);
    int last = data->rank - 1;
    if (last && data->stride[last] != 1 && data->stride[last - 1] == 1 && data->shape[last] > 1) {
        basis.extent[last] = data->shape[last - 1];
        basis.extent[last - 1] = data->shape[last];
    }
    basis.extent[last] *= qs_values_per_element(data);
    return basis;
}

static bool is_transpose(const struct qs_shape *run, struct qs_shape read)
{
    read = squeezed(read);
    int last = read.rank - 1;
    return last > 0 && run->rank == read.rank && run->extent[last] != read.extent[last] &&
           run->extent[last] == read.extent[last - 1] && run->extent[last - 1] == read.extent[last];
}

/* Whether all the spare elements of `run` come after those that the kernel reads. */
static bool has_only_trailing_spare(const struct qs_shape *run, const struct qs_shape *read)
{
    bool found = run->rank <= 1;
    for (int axis = 1; axis < read->rank; axis++)
        found |= qs_elements_from(run, 1) == qs_elements_from(read, axis);
    return found;
}

static bool follows_an_axis(uint64_t count, const struct qs_shape *basis)
{
    bool found = basis->rank && count == count_of(basis) / basis->extent[basis->rank - 1];
    for (int axis = 0; axis < basis->rank; axis++)
        found |= count == basis->extent[axis];
    return found;
}

static bool has_a_row_for_each(const struct qs_view *scale, struct qs_granularity granularity,
                               const struct qs_shape *basis, uint64_t count)
{
    if (granularity.kind != QS_PER_BLOCK || scale->rank < 2)
        return false;
    granularity.rows = 1;
    struct qs_shape finer = qs_granularity_shape(granularity, basis);
    return count == count_of(&finer);
}

static enum qs_mismatch_cause mismatch_of(const struct qs_view *scale, bool strided,
                                          struct qs_granularity granularity,
                                          const struct qs_shape *basis)
{
    struct qs_shape read = qs_granularity_shape(granularity, basis);
    uint64_t needed = count_of(&read);
    struct qs_shape run = strided && needed > 1 ? squeezed(shape_of(scale)) : first_run(scale);
    uint64_t count = count_of(&run);
    if (count < needed)
        return (uint64_t)qs_view_elements(scale) < needed ? QS_TOO_SHORT : QS_WRONG_STRIDES;
    if (count == needed)
        return is_transpose(&run, read) ? QS_WRONG_ORDER : QS_FITS;
    if (granularity.kind == QS_PER_TENSOR)
        return follows_an_axis(count, basis) ? QS_ONLY_FIRST_READ : QS_FITS;
    return has_only_trailing_spare(&run, &read) &&
                   !has_a_row_for_each(scale, granularity, basis, count)
               ? QS_FITS
               : QS_WRONG_AXES;
}

/* A kernel that accepts several granularities tells them apart by the number of scales, and assumes
 * the finest if no count matches. */
static struct qs_granularity pick_granularity(const struct qs_granularity *granularities,
                                              const struct qs_shape *basis, uint64_t count)
{
    struct qs_granularity finest = granularities[0];
    uint64_t most = 0;
    for (int i = 0; i < QS_MAX_GRANULARITIES && granularities[i].kind; i++) {
        struct qs_shape read = qs_granularity_shape(granularities[i], basis);
        if (count_of(&read) == count)
            return granularities[i];
        if (count_of(&read) > most) {
            most = count_of(&read);
            finest = granularities[i];
        }
    }
    return finest;
}

/* Trims the view to the scales that the kernel reads, since the rest may hold anything. */
static void drop_spare(struct qs_view *scale, const struct qs_shape *read)
{
    if ((uint64_t)qs_view_elements(scale) == count_of(read))
        return;
    scale->rank = read->rank;
    for (int axis = 0; axis < read->rank; axis++)
        scale->shape[axis] = (int64_t)read->extent[axis];
    qs_view_make_dense(scale);
}

static void note_expectation(const struct qs_clause *clause, const struct qs_view *data,
                             struct qs_call_operand *operand)
{
    struct qs_shape_mismatch *shape_mismatch = &operand->shape_mismatch;
    shape_mismatch->passed = shape_of(&operand->view);
    if (data)
        shape_mismatch->basis = basis_of(data);
    memcpy(shape_mismatch->expected.granularities, clause->granularities,
           sizeof clause->granularities);
}

static void check_granularities(const struct qs_clause *clause, const struct qs_view *data,
                                struct qs_call_operand *operand)
{
    struct qs_view *scale = &operand->view;
    struct qs_shape_mismatch *shape_mismatch = &operand->shape_mismatch;
    note_expectation(clause, data, operand);
    shape_mismatch->expected.format = (uint8_t)scale->format;
    struct qs_granularity granularity =
        pick_granularity(clause->granularities, &shape_mismatch->basis, qs_view_elements(scale));
    shape_mismatch->cause =
        mismatch_of(scale, clause->strided, granularity, &shape_mismatch->basis);
    if (!clause->strided) {
        operand->use.granularity = granularity;
        operand->use.is_bare = true;
    }
    struct qs_shape read = qs_granularity_shape(granularity, &shape_mismatch->basis);
    if (!operand->has_token_axis && (!clause->strided || granularity.kind == QS_PER_TENSOR))
        drop_spare(scale, &read);
}

/* The memory order can only be checked if the scale's two axes are plainly rows and blocks. */
static enum qs_mismatch_cause transposed_mismatch(const struct qs_view *passed,
                                                  const struct qs_view *read)
{
    struct qs_view stored = in_memory_order(passed);
    int64_t rows = read->shape[0], blocks = read->shape[1];
    if (stored.rank != 2 || read->rank != 2 || blocks == 1 ||
        (stored.stride[0] == read->stride[1] && stored.stride[1] == 1))
        return QS_FITS;
    if (stored.shape[0] == blocks && stored.shape[1] >= rows)
        return QS_WRONG_STRIDES;
    return stored.shape[1] == blocks && stored.shape[0] >= rows ? QS_WRONG_ORDER : QS_FITS;
}

/* Whether the layout only limits how many rows are scanned, and says nothing about the kernel. */
static bool only_limits_rows(const struct qs_clause *clause, const struct qs_view *data)
{
    int64_t row = data->shape[data->rank - 1] * qs_values_per_element(data);
    return !qs_is_scale(clause->role) ||
           (clause->layout == QS_LAYOUT_LINEAR && (clause->block == 1 || clause->block > row));
}

static enum qs_outcome check_layout(const struct qs_clause *clause, const struct qs_view *data,
                                    struct qs_call_operand *operand)
{
    struct qs_view passed = operand->view;
    enum qs_outcome outcome = qs_lay_out(clause, data, &operand->view);
    operand->use.granularity =
        (struct qs_granularity){(uint32_t)clause->block, 1, QS_PER_BLOCK + clause->layout};
    if (only_limits_rows(clause, data))
        return outcome;
    enum qs_mismatch_cause cause = clause->layout == QS_LAYOUT_TRANSPOSED && !operand->written
                                       ? transposed_mismatch(&passed, &operand->view)
                                       : QS_FITS;
    if (cause == QS_FITS && outcome == QS_SHORT_SCALE)
        cause = QS_TOO_SHORT;
    if (cause != QS_FITS)
        operand->shape_mismatch =
            (struct qs_shape_mismatch){cause,
                                       {{operand->use.granularity}, (uint8_t)passed.format},
                                       shape_of(&passed),
                                       shape_of(&operand->view)};
    return QS_CHECKED;
}

/* A kernel finds an expert's scales by its number, however many there are. */
static void check_matrices(const struct qs_view *data, struct qs_call_operand *operand)
{
    if (data->rank > 2 && operand->view.shape[0] < data->shape[0])
        operand->shape_mismatch =
            (struct qs_shape_mismatch){QS_TOO_FEW_EXPERTS,
                                       {{{.kind = QS_PER_EXPERT}}, (uint8_t)operand->view.format},
                                       shape_of(&operand->view),
                                       shape_of(data)};
}

static void set_wrong_dtype(enum qs_format expected, struct qs_call_operand *operand)
{
    operand->shape_mismatch = (struct qs_shape_mismatch){
        QS_WRONG_DTYPE, {.format = (uint8_t)expected}, .passed = shape_of(&operand->view)};
    operand->view.data = NULL;
}

/* The format that the kernel takes a scale's bytes for, or QS_FORMAT_COUNT if the rule does not
 * say. A buffer of any dtype will do for a kernel to write bytes to. */
static enum qs_format format_read(const struct qs_clause *clause, const struct qs_view *view)
{
    if (!qs_is_scale(clause->role) || clause->is_cache || clause->or_own_format ||
        clause->format == QS_OWN_FORMAT)
        return QS_FORMAT_COUNT;
    enum qs_format format =
        clause->format == QS_BY_BLOCK ? view->format : (enum qs_format)clause->format;
    bool takes_any = clause->role == QS_OUTPUT_SCALE && qs_element_bytes(format) == 1 &&
                     !clause->granularities[0].kind;
    return takes_any ? QS_FORMAT_COUNT : format;
}

void qs_hold_to_dtype_of(struct qs_value other, struct qs_call_operand *scale)
{
    int dtype = other.type == QS_VALUE_TENSOR ? other.tensor.dtype : QS_NO_DTYPE;
    if ((dtype == QS_FP16 || dtype == QS_BF16) && dtype != (int)scale->view.format &&
        qs_element_bytes(scale->view.format) > 1)
        set_wrong_dtype((enum qs_format)dtype, scale);
}

enum qs_outcome qs_fitted_view_of(const struct qs_tensor *tensor, const struct qs_clause *clause,
                                  const struct qs_view *data, struct qs_call_operand *operand)
{
    struct qs_view *view = &operand->view;
    enum qs_outcome outcome = qs_view_as_passed(tensor, clause, data, view);
    if (outcome == QS_CHECKED) {
        operand->use.reach = qs_view_reach(view);
        operand->use.is_packed = view->format == QS_E8M0 && tensor->element_bytes > 1;
    }
    bool has_granularities = clause->granularities[0].kind != QS_NO_GRANULARITY;
    enum qs_format read = outcome == QS_BAD_DTYPE ? format_read(clause, view) : QS_FORMAT_COUNT;
    if (read != QS_FORMAT_COUNT) {
        view->format = qs_has_format(tensor) ? (enum qs_format)tensor->dtype : read;
        set_wrong_dtype(read, operand);
        if (has_granularities)
            note_expectation(clause, data, operand);
        outcome = QS_CHECKED;
    } else if (has_granularities && outcome == QS_CHECKED) {
        check_granularities(clause, data, operand);
    } else if (outcome == QS_CHECKED && clause->layout != QS_AS_PASSED && data) {
        outcome = check_layout(clause, data, operand);
    } else if (outcome == QS_CHECKED && clause->batched && data) {
        check_matrices(data, operand);
    }
    if (qs_severity_of_mismatch(&operand->shape_mismatch) == QS_ERROR)
        view->data = NULL;
    return outcome;
}
