/* Host memory for the GPU to write. */
#pragma once

#include <stddef.h>
#include <sys/mman.h>

/* Zeroed pages, or null. A forked child does not get them: copy-on-write could part them from the
 * ones that the GPU writes. */
static inline void *qs_map_unforked(size_t bytes)
{
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    madvise(pages, bytes, MADV_DONTFORK);
    return pages;
}
