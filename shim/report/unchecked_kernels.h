/* The summary's part on QUANTSAN_COVERAGE. Both write nothing if that was never started. */
#pragma once

#include "base/line.h"

void qs_unchecked_kernels_text(struct qs_line *line);
void qs_unchecked_kernels_json(struct qs_line *line);
