/* The wording that the checks share which recompute a value. */
#pragma once

#include "core/log/wording.h"
#include "device/protocol/scaled_tensor.h"

/* As a rule's `layout=` has them. */
extern const char *const qs_fit_names[QS_FIT_COUNT];

/* `what` follows "3 of 128". */
void qs_put_difference(struct qs_line *line, const struct qs_record *record,
                       const struct qs_difference *difference, const char *what);

/* The record's `detail` is an enum qs_fit. */
void qs_put_difference_json(struct qs_line *line, const struct qs_record *record,
                            const struct qs_difference *difference);
