/* Which scale belongs to which values of a dump. */
#pragma once

#include "cli/explain/saved.h"
#include "device/protocol/job.h"

/* Data as rows along its last axis or, if swapped, the one before, counted in values. */
struct qs_matrix {
    const struct qs_view *view;
    int along;
    int64_t rows, columns, per_element;
};

struct qs_cell {
    int64_t row, column;
};

struct qs_matrix qs_matrix_of(const struct qs_view *view, bool is_swapped);
struct qs_cell qs_cell_at(const struct qs_matrix *matrix, const int64_t *index);
void qs_index_of_cell(const struct qs_matrix *matrix, struct qs_cell cell, int64_t *index);

/* An index's place in row-major order. */
int64_t qs_flatten(const struct qs_view *view, const int64_t *index);

struct qs_operand_pair {
    int data, scale; /* one is QS_NO_OPERAND if the other has no single partner */
    struct qs_scaled_tensor scaled;
};

struct qs_operand_pair qs_find_pair(const struct qs_call *call, int operand);

struct qs_matrix qs_data_of(const struct qs_call *call, const struct qs_operand_pair *pair);

/* Convert between a scale's index and the first cell of its block. False if it covers no data. */
bool qs_cell_of_scale(const struct qs_call *call, const struct qs_operand_pair *pair,
                      const int64_t *index, struct qs_cell *cell);
void qs_scale_of_cell(const struct qs_call *call, const struct qs_operand_pair *pair,
                      struct qs_cell cell, int64_t *index);
