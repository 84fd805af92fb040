/* Walks the stack past the shim, and past the libraries that only pass a call on. */
#include "core/sites/callers.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/runtime.h"

enum { MAX_FRAMES = 24 };

struct frame {
    const void *address;
    char description[]; /* empty if the frame is passed over */
};

/* dladdr searches a library's symbols one by one, which takes milliseconds in PyTorch's. */
static void *frames;

static int compare(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(void *));
}

static bool passes_calls_on(const Dl_info *found)
{
    static const char *const libraries[] = {"libc.so", "libcudart.", "libffi", "libtvm_ffi."};
    Dl_info shim;
    bool passes = dladdr(&frames, &shim) && shim.dli_fbase == found->dli_fbase;
    for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++)
        passes |= strncmp(basename(found->dli_fname), libraries[i], strlen(libraries[i])) == 0;
    return passes;
}

static struct frame *describe(const char *address)
{
    char buffer[256] = "";
    Dl_info found;
    struct link_map *library;
    if (dladdr1(address, &found, (void **)&library, RTLD_DL_LINKMAP) && !passes_calls_on(&found))
        snprintf(buffer, sizeof buffer, found.dli_sname ? "%.100s+%#zx (%.120s)" : "%.100s+%#zx",
                 basename(found.dli_fname), (size_t)address - library->l_addr, found.dli_sname);
    struct frame *frame = malloc(sizeof *frame + strlen(buffer) + 1);
    if (frame) {
        frame->address = address;
        memcpy(frame->description, buffer, strlen(buffer) + 1);
    }
    return frame;
}

static const struct frame *frame_at(const void *address)
{
    pthread_mutex_lock(&qs_tables_lock);
    struct frame **known = tfind(&address, &frames, compare);
    struct frame *frame = known ? *known : NULL;
    pthread_mutex_unlock(&qs_tables_lock);
    if (!frame && (frame = describe(address))) {
        pthread_mutex_lock(&qs_tables_lock);
        tsearch(frame, &frames, compare);
        pthread_mutex_unlock(&qs_tables_lock);
    }
    return frame;
}

const char *qs_native_caller(void)
{
    void *returns[MAX_FRAMES];
    for (int i = 0, count = backtrace(returns, MAX_FRAMES); i < count; i++) {
        /* A return address is past the call, and may be on the next line. */
        const struct frame *frame = frame_at((const char *)returns[i] - 1);
        if (frame && frame->description[0])
            return frame->description;
    }
    return NULL;
}
