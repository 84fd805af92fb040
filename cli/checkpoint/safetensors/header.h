/* The JSON header of a safetensors file, and what the readers of a checkpoint's files share. */
#pragma once

#include "cli/checkpoint/safetensors/stored.h"

#define QS_LFS_CAUSE "it is a Git LFS pointer, not the file itself. Run `git lfs pull`"

static inline bool qs_is_lfs_pointer(const char *text)
{
    static const char mark[] = "version https://git-lfs";
    return strncmp(text, mark, sizeof mark - 1) == 0;
}

/* Lists the tensors in the header's order, with offsets from the start of the data. A NUL follows
 * the text. */
bool qs_parse_header(struct qs_safetensors *file, const char *text, size_t length);

/* Reads all of `bytes`, or sets errno. */
bool qs_read_at(int descriptor, uint64_t offset, void *buffer, size_t bytes);

/* Sets the cause, and returns false. */
__attribute__((format(printf, 2, 3))) bool qs_reject(struct qs_safetensors *file,
                                                     const char *format, ...);
