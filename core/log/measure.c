/* The `measure` line. docs/log.md describes the fields. */
#include "core/log/measure.h"

#include "base/json.h"
#include "core/call/call.h"
#include "core/sites/sites.h"
#include "device/common/stats.h"

bool qs_is_measure(const struct qs_record *record)
{
    return record->check == QS_A_MEASURE;
}

void qs_measure_json(const struct qs_record *record, struct qs_line *line)
{
    bool is_range = record->detail == QS_LEAST_AND_LARGEST;
    qs_put_json_type(line, "measure");
    qs_put_json_integer(line, "site", record->site);
    qs_put_json_field(line, "op", qs_site_op(record->site)->name);
    qs_put_json_field(line, "role", qs_role_names[record->element.label.role]);
    qs_put_json_field(line, "operand", record->element.label.name);
    qs_put_json_flag(line, "static", record->is_constant);
    qs_put_json_number(line, is_range ? "min" : "clipped", record->values[0]);
    qs_put_json_number(line, is_range ? "max" : "flushed", record->values[1]);
    qs_put_json_end(line);
}
