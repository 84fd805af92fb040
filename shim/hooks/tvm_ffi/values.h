/* Converts TVM-FFI's values to qs_value. */
#pragma once

#include "shim/hooks/tvm_ffi/abi.h"
#include "shim/rules/value.h"

/* `items` is an array of qs_tvm_any. */
struct qs_value qs_tvm_decode(const void *items, int64_t index);

/* Empty if the value is no string. It lives as long as the value does. */
struct qs_tvm_sequence qs_tvm_string(const struct qs_tvm_any *any);

/* Whether any argument is a tensor of floats of 8 bits or fewer. */
bool qs_tvm_has_low_precision(const struct qs_tvm_any *arguments, int32_t count);
