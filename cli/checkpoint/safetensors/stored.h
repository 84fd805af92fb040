/* A safetensors file's header, once it is parsed. */
#pragma once

#include <jansson.h>

#include "device/format/formats.h"

#define QS_NOT_A_FORMAT QS_FORMAT_COUNT

enum { QS_STORED_MAX_RANK = 8, QS_CAUSE_BYTES = 512 };

struct qs_stored {
    char *name;
    char dtype[16]; /* as the file spells it: "F8_E4M3" */
    uint8_t bits;   /* of an element; 0 if the dtype is unknown */
    uint8_t format; /* enum qs_format, or QS_NOT_A_FORMAT */
    uint8_t rank;
    uint64_t shape[QS_STORED_MAX_RANK];
    uint64_t elements;
    uint64_t offset, bytes; /* in the file */
};

struct qs_safetensors {
    int descriptor;
    struct qs_stored *tensors; /* sorted by name */
    size_t count;
    json_t *metadata;           /* the `__metadata__` object, or NULL */
    char cause[QS_CAUSE_BYTES]; /* of a failure. It may quote the file, and does not name it */
};
