/* What the text and the JSON of a finding both need to know of its record. */
#pragma once

#include "mailbox.h"
#include "report/line.h"

struct qs_finding_kind {
    const char *name;
    bool in_scales;
    enum qs_class found;
    const char *values_are;
};

struct qs_zone_words {
    const char *name, *phrase;
};

extern const struct qs_zone_words qs_zones[];

const struct qs_finding_kind *qs_kind_of(const struct qs_record *record);

/* Its `first` is an offset in bytes. */
bool qs_is_outside_shape(const struct qs_spot *spot);

/* As a list, such as [96, 12]. */
void qs_put_index(struct qs_line *line, const struct qs_spot *spot);

bool qs_names_last_clean(const struct qs_record *record);
