/* Lets cleanup handlers run when a kernel's C++ exception crosses the hook. */
#pragma once

#include <stdbool.h>

/* `scope` is a dlsym handle. No cleanup handler may be on the stack until this has succeeded. */
bool qs_torch_find_unwinder(void *scope);
