/* Lets cleanup handlers run when a kernel's C++ exception crosses the hook. */
#pragma once

#include <stdbool.h>

/* `scope` is a dlsym handle. No such handler may be on the stack until this has returned true. */
bool qs_torch_find_unwinder(void *scope);
