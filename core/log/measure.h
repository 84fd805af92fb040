/* Measures: statistics of an operand, such as the range of its scales. They go to the log and are
 * never printed. */
#pragma once

#include "base/line.h"
#include "device/protocol/mailbox.h"

bool qs_is_measure(const struct qs_record *record);
void qs_measure_json(const struct qs_record *record, struct qs_line *line);
