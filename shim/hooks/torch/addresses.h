/* Tests on an address that may be no address at all, for hooks that check a foreign layout. */
#pragma once

#include <stdbool.h>

bool qs_is_mapped(const void *address);

/* The part of a loaded file that holds an address. `file` is null if there is none. */
struct qs_segment {
    const char *file;
    bool is_code;
};

struct qs_segment qs_segment_of(const void *address);
