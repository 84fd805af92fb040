/* Where each module was loaded from, which leads to a Triton kernel's entry in Triton's cache. */
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct qs_image {
    uint64_t digest; /* 0 if it was loaded from a file */
    char path[];     /* of that file */
};

/* One of `bytes` and `path` is null. */
void qs_image_loaded(CUmodule module, const void *bytes, const char *path);
void qs_image_unloaded(CUmodule module);

/* Null if its load was not seen. Each load has a record of its own, which is never freed. */
const struct qs_image *qs_image_of(CUmodule module);

bool qs_image_is_file(const struct qs_image *image, const char *path);
