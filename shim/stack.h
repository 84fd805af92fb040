/* Gives the shim enough stack on a host thread that was created with a small one. */
#pragma once

/* Calls `run`, on a stack of the shim's own if the thread's is short. A C++ exception may pass. */
void qs_with_stack(void (*run)(void *), void *context);
