/* Searches the dynamic linker's list. */
#include "base/libraries.h"

#include <link.h>
#include <string.h>

static int has_in_path(struct dl_phdr_info *library, size_t size, void *part)
{
    (void)size;
    return strstr(library->dlpi_name, part) != NULL;
}

bool qs_has_library(const char *part)
{
    return dl_iterate_phdr(has_in_path, (void *)part);
}
