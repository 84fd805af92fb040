/* What this thread has launched lately, so that a finding can name the kernel that wrote a bad
 * input. */
#pragma once

#include "core/call/call.h"

enum { QS_MAX_WRITTEN_BUFFERS = 14 };

/* `name` must last as long as the process. The addresses are those that the kernel may write. */
void qs_note_write(const char *name, const uintptr_t *addresses, int count);

/* For a checked call, whose own launches are not seen. */
void qs_note_outputs(const struct qs_call *call);

/* For when kernels have run unseen, as in a graph's replay. */
void qs_forget_writes(void);

/* The last kernel or op that was given the view's memory to write, or null. */
const char *qs_writer_of(const struct qs_view *view);
