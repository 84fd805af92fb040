/* Findings about a checkpoint, as lines of the log. */
#pragma once

#include "cli/checkpoint/checkpoint.h"
#include "cli/merge/report.h"

/* Of one kind, severity and role. The rest are counted. */
enum { QS_MAX_ALIKE = 200 };

struct qs_audit {
    struct qs_checkpoint *checkpoint;
    struct qs_source *source;
    json_t *kin;   /* by pattern of names: QS_HAS bits of what such quantized modules have */
    json_t *alike; /* counts of findings */
    uint64_t unlisted;
};

struct qs_defect {
    const char *kind;
    bool is_warning;
    const struct qs_tensor *tensor; /* or, for one that is absent, these three: */
    struct qs_module *module;
    enum qs_slot slot;
    const char *absent;
    struct qs_flawed where; /* if empty, the tensor as a whole */
    json_t *fields;         /* taken over; may be null */
    const char *next;       /* what to try */
};

__attribute__((format(printf, 3, 4))) void
qs_report_defect(struct qs_audit *audit, struct qs_defect defect, const char *format, ...);

/* A defect on a module's weight, which it may lack. */
struct qs_defect qs_about_weight(struct qs_module *module, const char *kind, const char *next);

/* Such as "4096 x 448", and "[96, 12]". */
struct qs_name qs_shape_text(const uint64_t *extents, int rank);
struct qs_name qs_index_text(const struct qs_tensor *tensor, struct qs_flawed where);
json_t *qs_shape_json(const uint64_t *extents, int rank);

/* The format's name in a log, or else the file's dtype. */
const char *qs_format_name(const struct qs_tensor *tensor);
