/* Reads a text file whole, and refuses one that is too long or binary. */
#include "base/text_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FILE_BYTES = 1 << 20 };

char *qs_read_text_file(const char *path, const char **problem)
{
    FILE *file = fopen(path, "re");
    char *text = file ? malloc(MAX_FILE_BYTES + 1) : NULL;
    size_t size = text ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
    char *fitted = NULL;
    if (size > MAX_FILE_BYTES)
        *problem = "it is over the limit of 1 MiB";
    else if (text && memchr(text, '\0', size))
        *problem = "it is UTF-16 or binary; save it as UTF-8";
    else if (!text || ferror(file) || !(fitted = strndup(text, size)))
        *problem = strerror(errno);
    if (file)
        fclose(file);
    free(text);
    return fitted;
}
