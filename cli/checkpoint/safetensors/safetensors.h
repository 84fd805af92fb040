/* Reading a safetensors file. Opening it checks the whole header, so every tensor that it lists
 * lies inside the file and has as many bytes as its shape needs. */
#pragma once

#include "cli/checkpoint/safetensors/stored.h"

/* After a failure only `cause` is set, and there is nothing to close. */
bool qs_safetensors_open(struct qs_safetensors *file, const char *path);
void qs_safetensors_close(struct qs_safetensors *file);

const struct qs_stored *qs_safetensors_find(const struct qs_safetensors *file, const char *name);

/* Copies `bytes` from `offset` within the tensor; any thread may. A failure sets errno. */
bool qs_safetensors_read(const struct qs_safetensors *file, const struct qs_stored *tensor,
                         uint64_t offset, void *buffer, size_t bytes);
