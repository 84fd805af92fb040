/* What TVM-FFI's handles stand for. A call carries no name, so names are learnt by watching the
 * host load modules and ask them for functions. */
#pragma once

#include "shim/hooks/tvm_ffi/abi.h"
#include "shim/rules/rules.h"

void qs_tvm_name_module(void *module, struct qs_tvm_sequence path);
void qs_tvm_name_function(void *function, void *module, struct qs_tvm_sequence name);

/* Null for a function that came from no module. Valid while the caller holds the function. */
const struct qs_entry_point *qs_tvm_entry_point(void *function);

/* Releases the objects that the host has dropped, so that a module file can be loaded afresh. */
void qs_tvm_release_unused(void);
