/* glibc's own dlsym. The shim exports one that hands out hooks in place of driver functions. */
#pragma once

typedef void *qs_dlsym_function(void *handle, const char *name);

qs_dlsym_function *qs_real_dlsym(void);
