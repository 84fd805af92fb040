/* Walks the stack past the shim, and past the libraries that only pass a call on. */
#include "core/sites/callers.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/handle_map.h"

enum { MAX_FRAMES = 24 };

/* dladdr searches a library's symbols one by one, which takes milliseconds in PyTorch's. */
static struct qs_handle_map descriptions;

static bool passes_calls_on(const Dl_info *found)
{
    static const char *const libraries[] = {"libc.so", "libcudart.", "libffi", "libtvm_ffi."};
    Dl_info shim;
    bool passes = dladdr(&descriptions, &shim) && shim.dli_fbase == found->dli_fbase;
    for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++)
        passes |= strncmp(basename(found->dli_fname), libraries[i], strlen(libraries[i])) == 0;
    return passes;
}

/* Empty if the frame is passed over, and null if memory has run out. */
static const char *describe(const char *address)
{
    char *description = qs_handle_get(&descriptions, address);
    if (description)
        return description;
    char buffer[256] = "";
    Dl_info found;
    struct link_map *library;
    if (dladdr1(address, &found, (void **)&library, RTLD_DL_LINKMAP) && !passes_calls_on(&found))
        snprintf(buffer, sizeof buffer, found.dli_sname ? "%.100s+%#zx (%.120s)" : "%.100s+%#zx",
                 basename(found.dli_fname), (size_t)address - library->l_addr, found.dli_sname);
    description = strdup(buffer);
    qs_handle_set(&descriptions, address, description);
    return description;
}

const char *qs_native_caller(void)
{
    void *returns[MAX_FRAMES];
    for (int i = 0, count = backtrace(returns, MAX_FRAMES); i < count; i++) {
        /* A return address is past the call, and may be on the next line. */
        const char *description = describe((const char *)returns[i] - 1);
        if (description && *description)
            return description;
    }
    return NULL;
}
