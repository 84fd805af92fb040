/* The wording that the checks share which recompute a value. */
#pragma once

#include "core/call/granularity.h"
#include "core/log/wording.h"
#include "device/protocol/scaled_tensor.h"

/* `what` follows "3 of 128". */
void qs_put_difference(struct qs_line *line, const struct qs_record *record,
                       const struct qs_difference *difference, const char *what);

/* The record's `detail` is an enum qs_scale_layout. */
void qs_put_difference_json(struct qs_line *line, const struct qs_record *record,
                            const struct qs_difference *difference);
