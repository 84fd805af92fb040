/* Operands as grids, for the checks that go by rows and blocks. */
#pragma once

#include "core/plan/lower.h"

/* False unless the operand provably holds so many rows and columns, which count values. Only a
 * cache needs the header. */
bool qs_lower_grid(const struct qs_call_operand *operand, int64_t rows, int64_t columns,
                   const struct qs_job_header *header, struct qs_grid *grid);
