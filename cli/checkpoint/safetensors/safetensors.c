/* The file around the header: its length prefix, its size, and the layout of its tensors. */
#include "cli/checkpoint/safetensors/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/checkpoint/safetensors/header.h"

enum { PREFIX_BYTES = 8, MAX_HEADER_BYTES = 100000000 };

bool qs_read_at(int descriptor, uint64_t offset, void *buffer, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got =
            pread(descriptor, (char *)buffer + done, bytes - done, (off_t)(offset + done));
        if (got == 0)
            errno = ENODATA;
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}

static int by_place(const void *left, const void *right)
{
    const struct qs_stored *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const struct qs_stored *)left)->name, ((const struct qs_stored *)right)->name);
}

/* The format has its tensors fill the data exactly, and its own loader refuses any other file. */
static bool check_layout(struct qs_safetensors *file, uint64_t start, uint64_t size)
{
    uint64_t end = 0;
    for (size_t i = 0; i < file->count; i++) {
        struct qs_stored *tensor = &file->tensors[i];
        if (tensor->offset < end)
            return qs_reject(file, "tensors `%.200s` and `%.200s` overlap", tensor[-1].name,
                             tensor->name);
        if (tensor->offset > size - start && tensor->offset > end)
            return qs_reject(file, "the offsets of `%.200s` are out of range", tensor->name);
        if (tensor->offset > end)
            return qs_reject(file, "%" PRIu64 " bytes before `%.200s` belong to no tensor",
                             tensor->offset - end, tensor->name);
        end += tensor->bytes;
        tensor->offset += start;
    }
    if (start + end > size)
        return qs_reject(file, "it is truncated: it has %" PRIu64 " of %" PRIu64 " bytes", size,
                         start + end);
    if (start + end < size)
        return qs_reject(file, "%" PRIu64 " bytes at its end belong to no tensor",
                         size - start - end);
    return true;
}

static bool check_tensors(struct qs_safetensors *file, uint64_t start, uint64_t size)
{
    if (!file->count)
        return check_layout(file, start, size);
    qsort(file->tensors, file->count, sizeof *file->tensors, by_place);
    if (!check_layout(file, start, size))
        return false;
    qsort(file->tensors, file->count, sizeof *file->tensors, by_name);
    for (size_t i = 1; i < file->count; i++)
        if (by_name(&file->tensors[i - 1], &file->tensors[i]) == 0)
            return qs_reject(file, "it lists `%.200s` twice", file->tensors[i].name);
    return true;
}

static bool load(struct qs_safetensors *file)
{
    struct stat status;
    if (file->descriptor < 0 || fstat(file->descriptor, &status))
        return qs_reject(file, "%s", strerror(errno));
    if (!S_ISREG(status.st_mode))
        return qs_reject(file, "it is not a regular file");
    uint64_t size = (uint64_t)status.st_size, length;
    if (size <= PREFIX_BYTES)
        return qs_reject(file, "it is truncated: it has only %" PRIu64 " bytes", size);

    char head[64] = "";
    if (!qs_read_at(file->descriptor, 0, head, size < sizeof head ? size : sizeof head - 1))
        return qs_reject(file, "%s", strerror(errno));
    if (qs_is_lfs_pointer(head))
        return qs_reject(file, QS_LFS_CAUSE);
    memcpy(&length, head, sizeof length);
    if (!strchr("{ \t\r\n", head[PREFIX_BYTES]) || !head[PREFIX_BYTES])
        return qs_reject(file, "it is not a safetensors file: no JSON header follows its length");
    if (length > MAX_HEADER_BYTES)
        return qs_reject(file, "its header of %" PRIu64 " bytes is over the limit of 100 MB",
                         length);
    if (length > size - PREFIX_BYTES)
        return qs_reject(file, "it is truncated inside its header of %" PRIu64 " bytes", length);

    char *text = calloc(length + 1, 1);
    bool read = text && qs_read_at(file->descriptor, PREFIX_BYTES, text, length);
    bool parsed =
        read ? qs_parse_header(file, text, length) : qs_reject(file, "%s", strerror(errno));
    free(text);
    return parsed && check_tensors(file, PREFIX_BYTES + length, size);
}

bool qs_safetensors_open(struct qs_safetensors *file, const char *path)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    *file = (struct qs_safetensors){.descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (load(file))
        return true;
    qs_safetensors_close(file);
    return false;
}

void qs_safetensors_close(struct qs_safetensors *file)
{
    for (size_t i = 0; i < file->count; i++)
        free(file->tensors[i].name);
    free(file->tensors);
    json_decref(file->metadata);
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
    file->tensors = NULL;
    file->count = 0;
    file->metadata = NULL;
}

const struct qs_stored *qs_safetensors_find(const struct qs_safetensors *file, const char *name)
{
    struct qs_stored key = {.name = (char *)name};
    return file->count ? bsearch(&key, file->tensors, file->count, sizeof key, by_name) : NULL;
}

bool qs_safetensors_read(const struct qs_safetensors *file, const struct qs_stored *tensor,
                         uint64_t offset, void *buffer, size_t bytes)
{
    if (offset > tensor->bytes || bytes > tensor->bytes - offset) {
        errno = ERANGE;
        return false;
    }
    return qs_read_at(file->descriptor, tensor->offset + offset, buffer, bytes);
}
