/* What a check's wording is given, and what it must give. finding.c writes all that findings have
 * in common. */
#pragma once

#include "base/line.h"
#include "device/protocol/mailbox.h"

/* The text is the lines under the heading: what happened first, what to try last. The JSON is the
 * check's own fields. */
#define QS_CHECK(id, name, ...)                                                                    \
    void qs_##name##_text(const struct qs_record *record, struct qs_line *line);                   \
    void qs_##name##_json(const struct qs_record *record, struct qs_line *line);
#include "device/protocol/checks.def"

/* Such as: weight_scale `w_scale` (e8m0, 512 x 16) */
void qs_put_operand(struct qs_line *line, const struct qs_element_location *element);
void qs_put_operand_json(struct qs_line *line, const struct qs_element_location *element);

/* Such as [96, 12] or, for an element outside its operand's shape, "byte 35". */
void qs_put_index(struct qs_line *line, const struct qs_element_location *element);

const char *qs_zone_phrase(const struct qs_element_location *element);

/* For a record whose payload begins with a struct qs_difference, and whose `detail` is an enum
 * qs_scale_layout. `what` follows "3 of 128". */
void qs_put_difference(struct qs_line *line, const struct qs_record *record, const char *what);
void qs_put_difference_json(struct qs_line *line, const struct qs_record *record);
void qs_put_recomputed_json(struct qs_line *line, const struct qs_record *record);
