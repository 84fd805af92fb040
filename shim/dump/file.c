/* Writes a dump as safetensors: the header's length, the header, and the tensors with no gap. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/json.h"
#include "base/message.h"
#include "shim/dump/contents.h"

/* Room for every name to be escaped twice. Untouched pages cost nothing. */
static char description[1 << 18], header[1 << 20];

/* Readers map tensors in place, so wider elements go first and all are aligned. */
static int in_file_order(const struct qs_dump *dump, const struct qs_dumped **tensors)
{
    int count = 0;
    for (int64_t bytes = 8; bytes; bytes /= 2)
        for (int i = 0; i < QS_DUMPED_COUNT; i++)
            if (*dump->tensors[i].key && dump->tensors[i].element_bytes == bytes)
                tensors[count++] = &dump->tensors[i];
    return count;
}

static void put_metadata(const struct qs_dump *dump, const char *finding, struct qs_line *line)
{
    qs_describe_call(dump, &QS_LINE(description));
    char version[16];
    snprintf(version, sizeof version, "%d", QS_DUMP_VERSION);
    qs_put_json_open(line, "__metadata__", '{');
    qs_put_json_field(line, "quantsan_dump", version);
    qs_put_json_field(line, "version", QS_VERSION);
    qs_put_json_field(line, "call", description);
    qs_put_json_field(line, "finding", finding);
    qs_put_json_close(line, '}');
}

static bool write_contents(const struct qs_dump *dump, const char *finding, int descriptor)
{
    const struct qs_dumped *tensors[QS_DUMPED_COUNT];
    int count = in_file_order(dump, tensors);
    struct qs_line line = QS_LINE(header);
    qs_put_json_open(&line, NULL, '{');
    put_metadata(dump, finding, &line);
    uint64_t offsets[2] = {0, 0};
    for (int i = 0; i < count; i++) {
        offsets[0] = offsets[1];
        offsets[1] += tensors[i]->parts * tensors[i]->part_bytes;
        /* A key comes from a rule, so it is written as a string, which escapes it. */
        qs_put_json_field(&line, NULL, tensors[i]->key);
        qs_put(&line, ": {");
        qs_put_json_field(&line, "dtype", tensors[i]->dtype);
        qs_put_json_integers(&line, "shape", (const uint64_t *)tensors[i]->shape, tensors[i]->rank);
        qs_put_json_integers(&line, "data_offsets", offsets, 2);
        qs_put_json_close(&line, '}');
    }
    qs_put_json_close(&line, '}');
    qs_put(&line, "%*s", (int)(-line.length % 8), "");

    uint64_t length = htole64(line.length);
    bool written = qs_write_all(descriptor, &length, sizeof length) &&
                   qs_write_all(descriptor, header, line.length);
    for (int i = 0; i < count; i++)
        for (int64_t part = 0; written && part < tensors[i]->parts; part++)
            written = qs_write_all(descriptor, tensors[i]->at + part * tensors[i]->step,
                                   tensors[i]->part_bytes);
    return written && fdatasync(descriptor) == 0;
}

/* A dump holds model data, so the file keeps mkostemp's mode of 0600. */
bool qs_write_dump(const struct qs_dump *dump, const char *finding, const char *path)
{
    char temporary[PATH_MAX + 16];
    snprintf(temporary, sizeof temporary, "%s.part-XXXXXX", path);
    int descriptor = mkostemp(temporary, O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool written = write_contents(dump, finding, descriptor);
    written = close(descriptor) == 0 && written && rename(temporary, path) == 0;
    int error = errno;
    if (!written)
        unlink(temporary);
    errno = error;
    return written;
}
