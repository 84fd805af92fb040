/* The tables of a call's stored members, and the writer that walks them. A new member needs a row
 * here, or tests/unit/test_call_fields.c fails. */
#include "core/call/dump_fields.h"

#include "base/json.h"

static const char *const layouts[] = {"strided", "128x4", "8x4"};
static const char *const omissions[] = {"", "unused", "unwritten", "overwritten", "too-large"};
static const char *const global_forms[] = {"global", "inverse-global", "global-amax"};
static const char *const granularities[] = {
    "unknown", "tensor", "row", "expert", "shard", "block",
#define QS_LAYOUT(id, name, phrase) name,
#include "device/format/layouts.def"
};
static const char *const formats[] = {
#define QS_FORMAT(id, name, ...) name,
#include "device/format/formats.def"
};
static const char *const row_sources[] = {
    "batch",
#define QS_ROW_SOURCE(id, line, name, lists) name,
#include "device/protocol/row_sources.def"
};

/* clang-format off */
#define MEMBER(owner, member) (((struct owner *)0)->member)
#define FIELD(key, owner, member, kind, ...) \
    {key, offsetof(struct owner, member), sizeof(__typeof__(MEMBER(owner, member))), \
     _Generic(MEMBER(owner, member), int: true, default: false), .type = QS_FIELD_##kind, \
     __VA_ARGS__}
#define RANGE(from, to) .least = (from), .most = (to)
#define WORDS(list) .words = (list), .most = sizeof(list) / sizeof *(list) - 1
#define OPTIONAL .is_optional = true
#define ONLY_IF(owner, flag) .has_offset = offsetof(struct owner, flag)

const struct qs_dump_field qs_trait_fields[] = {
    FIELD("receives", qs_call_traits, receives, FLAG), {0}};

const struct qs_dump_field qs_operand_fields[] = {
    FIELD("role",    qs_call_operand, role,        WORD,    WORDS(qs_role_names)),
    FIELD("name",    qs_call_operand, name,        TEXT),
    FIELD("format",  qs_call_operand, view.format, WORD,    WORDS(formats)),
    FIELD("layout",  qs_call_operand, view.layout, WORD,    WORDS(layouts)),
    FIELD("shape",   qs_call_operand, view.shape,  EXTENTS, RANGE(0, QS_MAX_EXTENT)),
    FIELD("strides", qs_call_operand, view.stride, STRIDES, RANGE(-QS_MAX_EXTENT, QS_MAX_EXTENT)),
    FIELD("written", qs_call_operand, written,     FLAG),
    FIELD("static",  qs_call_operand, is_static,   FLAG),
    FIELD("unscanned", qs_call_operand, is_unscanned, FLAG),
    FIELD("asserted", qs_call_operand, is_asserted, FLAG),
    FIELD("cache",   qs_call_operand, is_cache,    FLAG), {0}};

/* A table apart, because an operand that was omitted may lack the axis that its rule names. */
const struct qs_dump_field qs_token_axis_fields[] = {
    FIELD("token_axis", qs_call_operand, token_axis, AXIS,
          ONLY_IF(qs_call_operand, has_token_axis)), {0}};

const struct qs_dump_field qs_scale_use_fields[] = {
    FIELD("grain",        qs_scale_use, granularity.kind,    WORD,    WORDS(granularities)),
    FIELD("rows",         qs_scale_use, granularity.rows,    INTEGER, RANGE(0, UINT16_MAX)),
    FIELD("columns",      qs_scale_use, granularity.columns, INTEGER, RANGE(0, UINT32_MAX)),
    FIELD("of",           qs_scale_use, of,                  OPERAND, OPTIONAL, .bias = 1),
    FIELD("power_of_two", qs_scale_use, power_of_two_from,   INTEGER, OPTIONAL, .bias = 1,
          RANGE(0, UINT8_MAX - 1)),
    FIELD("bare",         qs_scale_use, is_bare,             FLAG),
    FIELD("packed",       qs_scale_use, is_packed,           FLAG, OPTIONAL),
    FIELD("factor",       qs_scale_use, is_factor,           FLAG), {0}};

const struct qs_dump_field qs_omission_fields[] = {
    FIELD("omitted", qs_saved_operand, omission, WORD, WORDS(omissions), OPTIONAL, .least = 1), {0}};

const struct qs_dump_field qs_window_fields[] = {
    FIELD("window_start", qs_window, start, EXTENTS, RANGE(0, QS_MAX_EXTENT)),
    FIELD("window_shape", qs_window, shape, EXTENTS, RANGE(1, QS_MAX_EXTENT)), {0}};

const struct qs_dump_field qs_rows_fields[] = {
    FIELD("source",       qs_rows, source,        WORD,    WORDS(row_sources)),
    FIELD("null_slot",    qs_rows, has_null_slot, FLAG),
    FIELD("sampled",      qs_rows, is_sampled,    FLAG),
    FIELD("padding_slot", qs_rows, padding_slot,  INTEGER, RANGE(0, INT32_MAX),
          ONLY_IF(qs_rows, has_padding_slot)), {0}};

const struct qs_dump_field qs_row_list_fields[] = {
    FIELD("count",  qs_indices, count,  INTEGER, RANGE(0, INT32_MAX)),
    FIELD("width",  qs_indices, width,  INTEGER, RANGE(1, INT32_MAX)),
    FIELD("stride", qs_indices, stride, INTEGER, RANGE(0, INT32_MAX)), {0}};

const struct qs_dump_field qs_quantization_fields[] = {
    FIELD("source",       qs_quantization, source,       OPERAND),
    FIELD("result",       qs_quantization, result,       OPERAND),
    FIELD("scales",       qs_quantization, scales,       OPERAND, OPTIONAL),
    FIELD("code_format",  qs_quantization, code_format,  WORD,    WORDS(formats)),
    FIELD("scale_format", qs_quantization, scale_format, WORD,    WORDS(formats)),
    FIELD("static",       qs_quantization, is_static,    FLAG),
    FIELD("block",        qs_quantization, block,        INTEGER, RANGE(1, INT32_MAX)),
    FIELD("epsilon",      qs_quantization, epsilon,      REAL), {0}};

const struct qs_dump_field qs_global_fields[] = {
    FIELD("form", qs_quantization, global_form, WORD, WORDS(global_forms)), {0}};

const struct qs_dump_field qs_label_fields[] = {
    FIELD("name", qs_label, name, TEXT),
    FIELD("role", qs_label, role, WORD, WORDS(qs_role_names)), {0}};

const struct qs_dump_field qs_multiplication_fields[] = {
    FIELD("alpha_value",  qs_multiplication, alpha_number, REAL),
    FIELD("promotes",     qs_multiplication, promotes,     FLAG),
    FIELD("input",        qs_multiplication, input,        OPERAND),
    FIELD("weight",       qs_multiplication, weight,       OPERAND),
    FIELD("output",       qs_multiplication, output,       OPERAND),
    FIELD("input_scale",  qs_multiplication, input_scale,  OPERAND, OPTIONAL),
    FIELD("weight_scale", qs_multiplication, weight_scale, OPERAND, OPTIONAL),
    FIELD("alpha",        qs_multiplication, alpha,        OPERAND, OPTIONAL),
    FIELD("bias",         qs_multiplication, bias,         OPERAND, OPTIONAL),
    FIELD("routing",      qs_multiplication, routing,      OPERAND, OPTIONAL),
    FIELD("top_k",        qs_multiplication, top_k,        INTEGER, OPTIONAL, RANGE(1, INT32_MAX)),
    FIELD("tile",         qs_multiplication, tile,         INTEGER, OPTIONAL, RANGE(1, INT32_MAX)),
    FIELD("splits",       qs_multiplication, splits,       INTEGER, OPTIONAL, RANGE(1, INT32_MAX)),
    FIELD("packed",            qs_multiplication, is_packed,             FLAG),
    FIELD("gated",             qs_multiplication, is_gated,              FLAG),
    FIELD("quantizes_input",   qs_multiplication, quantizes_input,       FLAG),
    FIELD("nk",                qs_multiplication, weight_is_nk,          FLAG),
    FIELD("kn",                qs_multiplication, weight_is_kn,          FLAG),
    FIELD("sorted_input",      qs_multiplication, has_sorted_input,      FLAG),
    FIELD("sorted_output",     qs_multiplication, has_sorted_output,     FLAG),
    FIELD("transposed_scales", qs_multiplication, has_transposed_scales, FLAG),
    FIELD("spaced_scales",     qs_multiplication, has_spaced_scales,     FLAG), {0}};
/* clang-format on */

static void put_integer(struct qs_line *line, const struct qs_dump_field *field, const void *member)
{
    int64_t value = 0;
    memcpy(&value, member, field->size); /* every supported host is little-endian */
    value = (field->is_int ? (int)value : value) - field->bias;
    if (field->is_optional && value < field->least)
        return;
    if (field->type == QS_FIELD_WORD)
        qs_put_json_field(line, field->name, field->words[value]);
    else
        qs_put_json_integer(line, field->name, value);
}

void qs_put_fields(struct qs_line *line, const struct qs_dump_field *table, const void *owner,
                   const struct qs_view *view)
{
    for (const struct qs_dump_field *field = table; field->name; field++) {
        const void *member = (const char *)owner + field->offset;
        if (field->has_offset && !((const bool *)owner)[field->has_offset])
            continue;
        if (field->type == QS_FIELD_FLAG)
            qs_put_json_flag(line, field->name, *(const bool *)member);
        else if (field->type == QS_FIELD_TEXT)
            qs_put_json_field(line, field->name, *(const char *const *)member);
        else if (field->type == QS_FIELD_REAL)
            qs_put_json_exact(line, field->name, *(const double *)member);
        else if (field->type < QS_FIELD_EXTENTS)
            put_integer(line, field, member);
        else if (field->type == QS_FIELD_EXTENTS || view->layout == QS_STRIDED)
            qs_put_json_integers(line, field->name, member, view->rank);
    }
}
