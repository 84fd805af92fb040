/* Opens a dump, and reads its metadata and live rows. operands.c and traits.c read the rest. */
#include "cli/explain/saved.h"

#include "cli/explain/fields.h"
#include "cli/util/terminal.h"

const struct qs_stored *qs_saved_tensor(const struct qs_saved *saved, const json_t *owner)
{
    const struct qs_stored *tensor =
        qs_safetensors_find(&saved->file, qs_text_field(owner, "tensor"));
    if (!tensor)
        qs_bad_field("tensor");
    return tensor;
}

void qs_read_bytes(const struct qs_saved *saved, const struct qs_stored *tensor, uint64_t offset,
                   void *to, size_t bytes)
{
    if (!qs_safetensors_read(&saved->file, tensor, offset, to, bytes))
        qs_refuse("cannot read %s: %m", saved->path);
}

void *qs_read_tensor(const struct qs_saved *saved, const struct qs_stored *tensor)
{
    void *bytes = qs_need(malloc(tensor->bytes + 1));
    qs_read_bytes(saved, tensor, 0, bytes, tensor->bytes);
    return bytes;
}

static json_t *nested(const json_t *metadata, const char *name)
{
    json_t *value = json_loads(qs_text_field(metadata, name), 0, NULL);
    if (!json_is_object(value))
        qs_bad_field(name);
    return value;
}

static void open_dump(const char *path, struct qs_saved *saved)
{
    if (!qs_safetensors_open(&saved->file, path))
        qs_refuse("cannot read %s: %s", path, saved->file.cause);
    const char *version = json_string_value(json_object_get(saved->file.metadata, "quantsan_dump"));
    if (!version)
        qs_refuse(
            "%s is a safetensors file, but not a dump of QUANTSAN_DUMP. For a checkpoint, use "
            "`quantsan audit`.",
            path);
    char *end;
    long number = strtol(version, &end, 10);
    if (*end || number < 1 || number > QS_DUMP_VERSION)
        qs_refuse(
            "%s is a dump of format %.20s, and quantsan %s reads up to format %d. Use a later "
            "quantsan.",
            path, version, QS_VERSION, QS_DUMP_VERSION);
    saved->description = nested(saved->file.metadata, "call");
    saved->finding = nested(saved->file.metadata, "finding");
}

static void read_live_rows(struct qs_saved *saved)
{
    const struct qs_stored *tensor = qs_safetensors_find(&saved->file, "live");
    if (!tensor)
        return;
    if (tensor->bytes > QS_MAX_BATCH_ROWS)
        qs_bad_field("live");
    uint8_t *live = qs_read_tensor(saved, tensor);
    for (uint64_t row = 0; row < tensor->bytes; row++)
        live[row] = live[row] != 0;
    saved->live = (const bool *)live;
    saved->seen.batch_rows = (uint32_t)tensor->bytes;
}

void qs_read_dump(const char *path, struct qs_saved *saved)
{
    *saved = (struct qs_saved){.path = path};
    qs_fields_are_of(path);
    open_dump(path, saved);
    const json_t *call = saved->description;
    saved->call.op = qs_op_named(qs_text_field(call, "op"),
                                 qs_word_field(call, "kind", qs_op_kind_names, QS_OP_KIND_COUNT));
    saved->level = qs_word_field(call, "level", qs_level_names, QS_LEVEL_COUNT);
    if (json_object_get(call, "generation"))
        saved->generation = (uint32_t)qs_integer_field(call, "generation", 0, INT32_MAX);
    saved->seen.after_op = qs_flag_field(call, "after_op");
    saved->is_partial = qs_flag_field(call, "partial");
    qs_text_field(saved->finding, "kind");
    read_live_rows(saved);
    qs_read_operands(saved);
    qs_read_traits(saved);
}
