/* The tables of finding kinds and zones, and the reading of a record. */
#include "report/record.h"

static const struct qs_finding_kind kinds[] = {
#define QS_FINDING(id, name, in_scales, found, values_are) {name, in_scales, found, values_are},
#include "findings.def"
#undef QS_FINDING
};

const struct qs_zone_words qs_zones[] = {
#define QS_ZONE(id, name, phrase) {name, phrase},
#include "zones.def"
#undef QS_ZONE
};

const struct qs_finding_kind *qs_kind_of(const struct qs_record *record)
{
    const struct qs_finding_kind *kind = kinds;
    while (kind->in_scales != qs_is_scale(record->spot.label.role) || kind->found != record->found)
        kind++;
    return kind;
}

bool qs_is_outside_shape(const struct qs_spot *spot)
{
    return spot->zone == QS_IN_K_PADDING || spot->zone == QS_IN_SCALE_PADDING;
}

void qs_put_index(struct qs_line *line, const struct qs_spot *spot)
{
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

bool qs_names_last_clean(const struct qs_record *record)
{
    return record->verdict != QS_CREATED && !record->is_constant && !record->is_cache &&
           !qs_is_weight(record->spot.label.role) && record->last_clean != QS_NO_SITE;
}
