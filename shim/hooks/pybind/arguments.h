/* How a pybind11 function takes its arguments. A target's details are its signature. */
#pragma once

#include "shim/hooks/torch/call.h"

/* Null unless pybind11 calls functions with these PyMethodDef flags. */
const struct qs_torch_convention *qs_pybind_convention(int flags);
