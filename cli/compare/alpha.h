/* An op's alpha may hold the input's global scale times the weight's, of which only the first is
 * needed to give the input its real size. */
#pragma once

#include "cli/compare/samples.h"
#include "cli/compare/target.h"

/* What the row's input must be multiplied by for this projection. It is 0 if the checkpoint cannot
 * tell, as when the engine has quantized the weight itself. */
float qs_input_factor(struct qs_target *target, const struct qs_sample_form *form, float alpha,
                      int expert, int projection);
