/* Finds the blocks of a finding, and reads their codes and scales. */
#include "cli/explain/explain.h"

#include <math.h>

#include "cli/explain/scaled_tensor.h"
#include "cli/util/fields.h"
#include "device/format/decode.h"

enum { MOST_BLOCKS = 4, MOST_VALUES = 32 };

static uint32_t code_at(const struct qs_view *view, const int64_t *index)
{
    struct qs_codes codes = {.bytes = (uint32_t)qs_element_bytes(view->format)};
    return qs_load_code(&codes, (const uint8_t *)view->data + qs_element_offset(view, index));
}

static json_t *decoded(enum qs_format format, uint32_t code)
{
    float value = qs_decode(format, code);
    return isfinite(value) ? json_real(value)
                           : json_string(isnan(value) ? "nan"
                                         : value > 0  ? "inf"
                                                      : "-inf");
}

static json_t *place(const struct qs_call_operand *operand, const int64_t *index)
{
    json_t *list = qs_json_integers((const uint64_t *)index, operand->view.rank);
    return json_pack("{ss ss ss so s[] s[]}", "role", qs_role_names[operand->role], "operand",
                     operand->name, "format", qs_formats[operand->view.format].name, "index", list,
                     "codes", "values");
}

static void add_code(json_t *part, enum qs_format format, uint32_t code)
{
    json_array_append_new(json_object_get(part, "codes"), json_integer(code));
    json_array_append_new(json_object_get(part, "values"), decoded(format, code));
}

static json_t *scale_at(const struct qs_saved *saved, int operand, const int64_t *index)
{
    const struct qs_call_operand *scale = &saved->call.operands[operand];
    if (!qs_is_saved(saved, operand, index))
        return NULL;
    json_t *part = place(scale, index);
    add_code(part, scale->view.format, code_at(&scale->view, index));
    return part;
}

/* Up to MOST_VALUES values around the cell, all within its block of `width` values. */
static json_t *data_at(const struct qs_saved *saved, int operand, struct qs_matrix matrix,
                       struct qs_cell cell, int64_t width)
{
    const struct qs_call_operand *data = &saved->call.operands[operand];
    int64_t block_end = (cell.column / width + 1) * width, index[QS_MAX_RANK];
    cell.column -= cell.column % width % MOST_VALUES;
    json_t *part = NULL;
    for (int i = 0; i < MOST_VALUES && cell.row < matrix.rows && cell.column < matrix.columns &&
                    cell.column < block_end;
         i++, cell.column++) {
        qs_index_of_cell(&matrix, cell, index);
        if (!qs_is_saved(saved, operand, index))
            continue;
        uint32_t code = code_at(&data->view, index);
        index[matrix.along] = cell.column;
        part = part ? part : place(data, index);
        add_code(part, data->view.format,
                 matrix.per_element == 2 ? code >> cell.column % 2 * 4 & 0xF : code);
    }
    return part;
}

/* `width` is the size of a block if the data has no scale. */
static void add_pair(const struct qs_saved *saved, const struct qs_operand_pair *pair,
                     struct qs_cell cell, int64_t width, json_t *block)
{
    int64_t index[QS_MAX_RANK];
    if (pair->scale != QS_NO_OPERAND) {
        width = pair->scaled.block_columns;
        qs_scale_of_cell(&saved->call, pair, cell, index);
        json_object_set_new(block, "scale", scale_at(saved, pair->scale, index));
    }
    json_object_set_new(block, "data",
                        data_at(saved, pair->data, qs_data_of(&saved->call, pair), cell, width));
}

/* Shows a quantizer's source and result side by side. Returns false if the operand is neither. */
static bool add_quantized(const struct qs_saved *saved, int operand, const int64_t *index,
                          json_t *block)
{
    const struct qs_call *call = &saved->call;
    for (int i = 0; i < call->traits.quantization_count; i++) {
        const struct qs_quantization *quantization = &call->traits.quantizations[i];
        const struct qs_call_operand *result = &call->operands[quantization->result];
        if (quantization->source != operand &&
            (quantization->result != operand || result->is_cache))
            continue;
        struct qs_matrix own = qs_matrix_of(&call->operands[operand].view, false);
        struct qs_matrix source = qs_matrix_of(&call->operands[quantization->source].view, false);
        struct qs_cell cell = qs_cell_at(&own, index);
        json_object_set_new(
            block, "source",
            data_at(saved, quantization->source, source, cell, quantization->block));
        struct qs_operand_pair pair = qs_find_pair(call, quantization->result);
        if (result->is_cache || pair.data != quantization->result)
            return true;
        struct qs_matrix codes = qs_data_of(call, &pair);
        if (cell.row < codes.rows && codes.columns >= source.columns)
            add_pair(saved, &pair, cell, quantization->block, block);
        return true;
    }
    return false;
}

static json_t *block_at(const struct qs_saved *saved, int operand, const int64_t *index)
{
    json_t *block = json_pack("{ss}", "type", "block");
    struct qs_operand_pair pair = qs_find_pair(&saved->call, operand);
    struct qs_cell cell;
    if (pair.scale != operand) {
        struct qs_matrix matrix = qs_data_of(&saved->call, &pair);
        if (!add_quantized(saved, operand, index, block))
            add_pair(saved, &pair, qs_cell_at(&matrix, index), MOST_VALUES, block);
    } else if (pair.data != QS_NO_OPERAND && qs_cell_of_scale(&saved->call, &pair, index, &cell)) {
        add_pair(saved, &pair, cell, MOST_VALUES, block);
    } else {
        json_object_set_new(block, "scale", scale_at(saved, operand, index));
    }
    return block;
}

/* The next element of the window, in row-major order. */
static bool advance(const struct qs_window *window, int rank, int64_t *index)
{
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (++index[axis] < window->start[axis] + window->shape[axis])
            return true;
        index[axis] = window->start[axis];
    }
    return false;
}

/* Adds the blocks of the finding's other values, `count` in all, if the first is NaN or infinite.
 */
static void add_later_blocks(const struct qs_saved *saved, const struct qs_rerun *rerun,
                             int operand, int64_t *index, int64_t count, json_t *blocks)
{
    const struct qs_view *view = &saved->call.operands[operand].view;
    int kind = fpclassify(qs_decode(view->format, code_at(view, index)));
    if ((kind != FP_NAN && kind != FP_INFINITE) || saved->call.operands[operand].is_cache)
        return;
    while (count > 1 && json_array_size(blocks) < MOST_BLOCKS &&
           advance(&saved->operands[operand].window, view->rank, index)) {
        if (fpclassify(qs_decode(view->format, code_at(view, index))) != kind ||
            !qs_was_counted(rerun, saved->call.operands[operand].name, qs_flatten(view, index)))
            continue;
        count--;
        json_auto_t *block = block_at(saved, operand, index);
        bool is_new = true;
        for (size_t i = 0; i < json_array_size(blocks); i++)
            is_new &= !json_equal(block, json_array_get(blocks, i));
        if (is_new)
            json_array_append(blocks, block);
    }
}

void qs_add_blocks(const struct qs_saved *saved, const struct qs_rerun *rerun,
                   const json_t *finding, json_t *lines)
{
    json_auto_t *blocks = json_array();
    const json_t *first = json_object_get(finding, "first");
    for (int i = 0; i < saved->call.count && !json_array_size(blocks); i++) {
        const struct qs_call_operand *operand = &saved->call.operands[i];
        int64_t index[QS_MAX_RANK] = {0};
        for (int axis = 0; axis < operand->view.rank; axis++)
            index[axis] = json_integer_value(json_array_get(first, axis));
        if (!qs_field_is(finding, "operand", operand->name) ||
            !qs_field_is(finding, "role", qs_role_names[operand->role]) ||
            json_array_size(first) != (size_t)operand->view.rank || !qs_is_saved(saved, i, index))
            continue;
        json_array_append_new(blocks, block_at(saved, i, index));
        add_later_blocks(saved, rerun, i, index,
                         json_integer_value(json_object_get(finding, "count")), blocks);
    }
    json_array_extend(lines, blocks);
}
