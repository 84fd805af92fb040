/* Finds the tensor behind a Python object. */
#pragma once

#include <stdint.h>

#include "shim/python/api.h"

/* Needs the GIL. The address of the TensorImpl, so the word that holds it is a handle. 0 unless the
 * object is a torch.Tensor, and an exception may then be set. */
uintptr_t qs_tensor_impl_of(PyObject *object);
