/* Operands and indices, as text and as JSON. */
#include "core/log/wording.h"

#include <inttypes.h>

#include "core/call/call.h"

static const struct {
    const char *name, *phrase;
} zones[] = {
#define QS_ZONE(id, name, phrase) {name, phrase},
#include "device/protocol/zones.def"
#undef QS_ZONE
};

const char *qs_zone_phrase(const struct qs_spot *spot)
{
    return zones[spot->zone].phrase;
}

static bool is_outside_shape(const struct qs_spot *spot)
{
    return spot->zone == QS_IN_K_PADDING || spot->zone == QS_IN_SCALE_PADDING;
}

void qs_put_index(struct qs_line *line, const struct qs_spot *spot)
{
    if (is_outside_shape(spot)) {
        qs_put(line, "byte %" PRIu64, spot->first);
        return;
    }
    uint64_t index[QS_MAX_RANK];
    uint64_t rest = spot->first;
    for (int axis = spot->shape.rank - 1; axis >= 0; axis--) {
        index[axis] = rest % spot->shape.extent[axis];
        rest /= spot->shape.extent[axis];
    }
    qs_put(line, "[");
    qs_put_numbers(line, index, spot->shape.rank, ", ");
    qs_put(line, "]");
}

void qs_put_operand(struct qs_line *line, const struct qs_spot *spot)
{
    const char *role = qs_role_names[spot->label.role];
    qs_put(line, "%s", role);
    if (strcmp(role, spot->label.name) != 0) {
        qs_put(line, " `");
        qs_put_text(line, spot->label.name);
        qs_put(line, "`");
    }
    qs_put(line, " (%s, ", qs_formats[spot->label.format].name);
    qs_put_numbers(line, spot->shape.extent, spot->shape.rank, " x ");
    qs_put(line, ")");
}

void qs_put_operand_json(struct qs_line *line, const struct qs_spot *spot)
{
    qs_put(line, "\"role\": \"%s\", \"operand\": ", qs_role_names[spot->label.role]);
    qs_put_json_string(line, spot->label.name);
    qs_put(line, ", \"format\": \"%s\", \"shape\": [", qs_formats[spot->label.format].name);
    qs_put_numbers(line, spot->shape.extent, spot->shape.rank, ", ");
    qs_put(line, "], \"zone\": \"%s\"", zones[spot->zone].name);
    if (is_outside_shape(spot)) {
        qs_put(line, ", \"byte\": %" PRIu64, spot->first);
    } else {
        qs_put(line, ", \"first\": ");
        qs_put_index(line, spot);
    }
}
