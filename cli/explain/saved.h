/* A dump, read back into a call on host memory. Each operand has its whole extent again, with zeros
 * where nothing was kept, so that indices keep their meaning. */
#pragma once

#include "cli/checkpoint/safetensors/safetensors.h"
#include "core/call/dump_format.h"
#include "core/options.h"
#include "device/protocol/dump_buffer.h"

struct qs_saved {
    const char *path;
    struct qs_safetensors file;
    json_t *description, *finding;
    enum qs_level level;
    uint32_t generation;
    struct qs_call call;
    struct qs_saved_operand operands[QS_MAX_OPERANDS];
    struct qs_device_snapshot seen;
    const bool *live;
    const int64_t *pages;
    int64_t page_count;
    bool is_partial;
};

/* Ends the process, with a message, unless the file is a dump that is safe to walk. The memory
 * that it takes is never freed. */
void qs_read_dump(const char *path, struct qs_saved *saved);

/* Steps of qs_read_dump, in their order. */
void qs_read_operands(struct qs_saved *saved);
void qs_read_traits(struct qs_saved *saved);

const struct qs_stored *qs_saved_tensor(const struct qs_saved *saved, const json_t *owner);
void qs_read_bytes(const struct qs_saved *saved, const struct qs_stored *tensor, uint64_t offset,
                   void *to, size_t bytes);
void *qs_read_tensor(const struct qs_saved *saved, const struct qs_stored *tensor);

/* Whether the dump holds the element. */
bool qs_is_saved(const struct qs_saved *saved, int operand, const int64_t *index);
