/* Writes safetensors files, for dumps and samples. The reporter's lock guards all of this. */
#pragma once

#include "base/line.h"
#include "device/format/region.h"

/* What safetensors calls an element of each format. */
extern const char *const qs_file_dtypes[QS_FORMAT_COUNT];

/* A tensor of a file, whose bytes are `parts` equal stretches of host memory. */
struct qs_file_tensor {
    char key[160]; /* empty if there is no such tensor */
    const char *dtype;
    int64_t element_bytes;
    int rank;
    int64_t shape[QS_MAX_RANK];
    const uint8_t *at;
    int64_t parts, part_bytes, step;
};

struct qs_tensor_file {
    const struct qs_file_tensor *tensors;
    int count;
    const char *const (*metadata)[2]; /* names and values, up to a null name. A value may be null */
    bool is_durable;                  /* it is on the disk before it has its name */
};

/* The file appears whole, and for its owner alone: it holds a model's data. A failure sets errno
 * and leaves nothing behind. */
bool qs_write_tensor_file(const struct qs_tensor_file *file, const char *path);
