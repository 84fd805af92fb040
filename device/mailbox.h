/* The way out of a check: a ring of records and a few counters, in host memory that the GPU maps.
 * Checks write here only when there is something to say; the reporter is the only reader. */
#pragma once

#include "region.h"

enum { QS_MAILBOX_RECORDS = 4096, QS_MAX_SITES = 1 << 17 };

#define QS_NO_SITE 0U /* sites are numbered from 1 */

enum qs_role {
#define QS_ROLE(id, name) QS_##id,
#include "roles.def"
#undef QS_ROLE
    QS_ROLE_COUNT
};

QS_INLINE bool qs_is_scale(enum qs_role role)
{
    return role != QS_INPUT && role != QS_WEIGHT && role != QS_OUTPUT;
}

enum qs_verdict { QS_ARRIVED, QS_CREATED, QS_ERASED };

/* What the reporter calls an operand. Checks only copy and compare it. */
struct qs_label {
    const char *name; /* a host address, valid for the life of the process */
    uint8_t role;     /* enum qs_role */
    uint8_t format;   /* enum qs_format */
};

struct qs_record {
    uint32_t sequence; /* the record's number plus one, written last */
    uint32_t site;
    uint32_t follows;    /* the origin's site if this is a mere consequence, else QS_NO_SITE */
    uint32_t last_clean; /* the site last checked clean */
    uint64_t run, count, first;
    uint64_t shape[QS_MAX_RANK];
    struct qs_label label;
    uint8_t rank;
    uint8_t found;   /* enum qs_class */
    uint8_t verdict; /* enum qs_verdict */
    bool in_graph, was_clean, traps;
};

enum qs_counter { QS_REPEATS, QS_FOLDED, QS_DROPPED, QS_COUNTER_COUNT };

struct qs_mailbox {
    uint32_t taken; /* records that the reporter has written out */
    uint64_t counters[QS_COUNTER_COUNT];
    struct qs_record records[QS_MAILBOX_RECORDS];
    uint64_t site_repeats[QS_MAX_SITES];
};
