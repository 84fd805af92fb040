/* Reads PyTorch's tensors. A handle is the address of a word that holds a TensorImpl pointer. */
#pragma once

#include "shim/hooks/torch/abi.h"
#include "shim/rules/value.h"

/* Null if the functions below can be used. Call it first, once PyTorch is loaded. */
const char *qs_torch_missing_import(void);

/* Sets `is_traced` for a tensor that has a shape and no memory, and never clears it. */
void qs_torch_read_tensor(qs_torch_tensor handle, struct qs_value *value, bool *is_traced);

/* As qs_torch_read_tensor, but only as far as a call with no rule needs: its dtype and GPU. */
void qs_torch_read_dtype(qs_torch_tensor handle, struct qs_value *value, bool *is_traced);

/* For a tensor that was read before. */
bool qs_torch_read_geometry(qs_torch_tensor handle, struct qs_tensor *tensor);

/* As Python's `data_ptr()`, which gives a lazily cloned tensor memory of its own. */
const void *qs_torch_writable_data(qs_torch_tensor handle);

/* Whether the tensor is a leaf that requires a gradient, or a view of one. */
bool qs_torch_is_parameter(qs_torch_tensor handle);

/* Replaces a borrowed handle with one that keeps the tensor alive until it is released. */
bool qs_torch_hold_tensor(qs_torch_tensor *handle);
void qs_torch_release_tensor(qs_torch_tensor handle);

/* The calling thread's current stream. False if PyTorch cannot say. */
bool qs_torch_stream(int device, void **stream);
