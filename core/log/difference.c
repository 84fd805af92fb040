/* Words a value that differs from its recomputation. */
#include "core/log/difference.h"

#include <inttypes.h>

#include "base/json.h"

void qs_put_difference(struct qs_line *line, const struct qs_record *record,
                       const struct qs_difference *difference, const char *what)
{
    qs_put(line, "  ");
    qs_put_operand(line, &record->element);
    qs_put(line, ": %" PRIu64 " of %.0f %s, first at ", record->count, difference->among, what);
    qs_put_index(line, &record->element);
    qs_put(line, ": %.4g in place of %.4g\n", difference->found, difference->expected);
}

void qs_put_difference_json(struct qs_line *line, const struct qs_record *record,
                            const struct qs_difference *difference)
{
    qs_put_json_integer(line, "tried", (int64_t)difference->among);
    qs_put_json_number(line, "found", difference->found);
    qs_put_json_number(line, "expected", difference->expected);
    if (record->detail)
        qs_put_json_field(line, "fits", qs_layout_names[record->detail]);
}
