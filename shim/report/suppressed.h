/* This process's suppressions, and their hits. The reporter's lock guards all but the loading. */
#pragma once

#include "base/line.h"
#include "core/sites/locations.h"

void qs_suppressed_load(const char *path);
bool qs_may_suppress(void);

/* Counts a hit, and returns the entry's line in the file. 0 if no entry matches. */
int qs_suppress(const struct qs_record *record, const struct qs_location *location);

/* The same for a gap, which only an entry that spells out kind=unchecked accepts. */
int qs_accept_gap(const char *op);

bool qs_would_suppress(const struct qs_record *record, const struct qs_location *location);

/* Whether a finding that has no layer name yet might match an entry once it has one. */
bool qs_suppression_needs_layer(const struct qs_record *record);

/* For the summary. Both write nothing if there is no suppression file. */
void qs_suppressed_text(struct qs_line *line);
void qs_suppressed_json(struct qs_line *line);
