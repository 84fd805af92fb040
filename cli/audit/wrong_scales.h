/* Reports the scales that differ from the checkpoint's, each fault once. */
#pragma once

#include "cli/audit/used_scale.h"
#include "cli/merge/report.h"

/* What one operand of one process's site used while serving. */
struct qs_scale_site {
    struct qs_used_scale used;
    json_int_t process;
    char *layer; /* the same for all the ops and ranks that share the scale */
    int stretch; /* of consecutive sites in one layer of the model */
};

/* Adds the findings for the KV scales, or else the input scales. The sites are in the model's
 * order. */
void qs_report_wrong_scales(struct qs_source *source, const struct qs_scale_site *sites, int count,
                            bool is_kv);
