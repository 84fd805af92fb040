/* glibc's own dlsym. The shim exports one that hands out hooks in place of driver functions. */
#pragma once

typedef void *qs_dlsym_function(void *handle, const char *name);

/* A sanitizer's runtime calls dlsym before it can serve instrumented code. */
#define QS_RUNS_FIRST __attribute__((no_sanitize("address", "thread")))

qs_dlsym_function *qs_real_dlsym(void);
