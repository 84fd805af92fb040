/* From an operand of a call to an operand of a job. */
#pragma once

#include "core/call/call.h"
#include "device/protocol/job.h"

/* The view must have elements, in a format that has non-finite codes. `rows` is the op's. */
enum qs_outcome qs_lower(const struct qs_call_operand *from, uint64_t rows, struct qs_operand *to);

/* In tokens. */
int64_t qs_page_size(const struct qs_call_operand *cache);

/* All but what the checks walk. */
void qs_lower_label(const struct qs_call_operand *from, struct qs_operand *to);

/* Whether the op writes over what the view holds. */
bool qs_is_overwritten(const struct qs_call *call, const struct qs_view *view);

static inline bool qs_is_present(const struct qs_view *view)
{
    return view->data && qs_view_elements(view) > 0;
}

/* For the checks that go by rows and blocks. False unless the operand provably holds so many rows
 * and columns, which count values. Only a cache needs the header. */
bool qs_lower_grid(const struct qs_call_operand *operand, int64_t rows, int64_t columns,
                   const struct qs_job_header *header, struct qs_grid *grid);
