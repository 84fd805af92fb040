/* Finds the native code that made a hooked call. */
#pragma once

/* Such as "libmodel.so+0x1a2b (run_layer)", valid for the life of the process, or null. The offset
 * is the one that addr2line takes. Call it with no lock held: it takes the loader's. */
const char *qs_native_caller(void);
