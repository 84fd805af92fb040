/* Room for the shim's frames, which a host's small thread stack may not have. */
#pragma once

/* Calls `run`, on a stack of the shim's own if the thread's is short. A C++ exception may pass. */
void qs_with_stack(void (*run)(void *), void *context);
