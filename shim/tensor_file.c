/* A safetensors file is the header's length, the header, and the tensors with no gap. */
#include "shim/tensor_file.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/json.h"
#include "base/message.h"

const char *const qs_file_dtypes[QS_FORMAT_COUNT] = {
    [QS_E4M3] = "F8_E4M3", [QS_E5M2] = "F8_E5M2", [QS_E8M0] = "F8_E8M0",
    [QS_FP16] = "F16",     [QS_BF16] = "BF16",    [QS_FP32] = "F32",
    [QS_E2M1] = "U8",      [QS_INT4] = "U8",      [QS_I8] = "I8"};

/* Room for every name in a dump to be escaped twice. Untouched pages cost nothing. */
static char header[1 << 20];

/* Readers map tensors in place, so wider elements go first and all are aligned. */
#define QS_FOR_TENSORS(tensor, file)                                                               \
    for (int64_t bytes = 8; bytes; bytes /= 2)                                                     \
        for (const struct qs_file_tensor *(tensor) = (file)->tensors;                              \
             (tensor) < (file)->tensors + (file)->count; (tensor)++)                               \
            if (*(tensor)->key && (tensor)->element_bytes == bytes)

static void put_header(const struct qs_tensor_file *file, struct qs_line *line)
{
    qs_put_json_open(line, NULL, '{');
    qs_put_json_open(line, "__metadata__", '{');
    for (int i = 0; file->metadata[i][0]; i++)
        qs_put_json_field(line, file->metadata[i][0], file->metadata[i][1]);
    qs_put_json_close(line, '}');
    uint64_t offsets[2] = {0, 0};
    QS_FOR_TENSORS (tensor, file) {
        offsets[0] = offsets[1];
        offsets[1] += tensor->parts * tensor->part_bytes;
        /* A key may come from a rule, so it is written as a string, which escapes it. */
        qs_put_json_field(line, NULL, tensor->key);
        qs_put(line, ": {");
        qs_put_json_field(line, "dtype", tensor->dtype);
        qs_put_json_integers(line, "shape", (const uint64_t *)tensor->shape, tensor->rank);
        qs_put_json_integers(line, "data_offsets", offsets, 2);
        qs_put_json_close(line, '}');
    }
    qs_put_json_close(line, '}');
    qs_put(line, "%*s", (int)(-line->length % 8), "");
}

static bool write_tensor(const struct qs_file_tensor *tensor, int descriptor)
{
    if (tensor->step == tensor->part_bytes)
        return qs_write_all(descriptor, tensor->at, tensor->parts * tensor->part_bytes);
    bool written = true;
    for (int64_t part = 0; written && part < tensor->parts; part++)
        written = qs_write_all(descriptor, tensor->at + part * tensor->step, tensor->part_bytes);
    return written;
}

static bool write_contents(const struct qs_tensor_file *file, int descriptor)
{
    struct qs_line line = QS_LINE(header);
    put_header(file, &line);
    uint64_t length = htole64(line.length);
    bool written = qs_write_all(descriptor, &length, sizeof length) &&
                   qs_write_all(descriptor, header, line.length);
    QS_FOR_TENSORS (tensor, file)
        written = written && write_tensor(tensor, descriptor);
    return written && (!file->is_durable || fdatasync(descriptor) == 0);
}

/* The file keeps mkostemp's mode of 0600. */
bool qs_write_tensor_file(const struct qs_tensor_file *file, const char *path)
{
    static char temporary[PATH_MAX + 16];
    snprintf(temporary, sizeof temporary, "%s.part-XXXXXX", path);
    int descriptor = mkostemp(temporary, O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool written = write_contents(file, descriptor);
    written = close(descriptor) == 0 && written && rename(temporary, path) == 0;
    int error = errno;
    if (!written)
        unlink(temporary);
    errno = error;
    return written;
}
