/* How a stable-ABI kernel takes its arguments. */
#pragma once

#include "shim/hooks/torch/call.h"

extern const struct qs_torch_convention qs_stable_convention;
