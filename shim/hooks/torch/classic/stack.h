/* How a boxed kernel of the classic dispatcher takes its arguments. */
#pragma once

#include "shim/hooks/torch/call.h"

extern const struct qs_torch_convention qs_classic_convention;
