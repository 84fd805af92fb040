/* The way out of a check: a ring of records and a few counters, in host memory that the GPU maps.
 * Checks write here only when there is something to say; the reporter is the only reader. */
#pragma once

#include "region.h"

enum { QS_MAX_MAILBOXES = 65, QS_MAILBOX_RECORDS = 4096, QS_MAX_SITES = 1 << 17 };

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

QS_INLINE bool qs_is_weight(enum qs_role role)
{
    return role == QS_WEIGHT || role == QS_WEIGHT_SCALE;
}

enum qs_verdict { QS_ARRIVED, QS_CREATED, QS_ERASED, QS_STORED };
enum qs_severity { QS_ERROR, QS_WARNING, QS_NOTE, QS_SEVERITY_COUNT };

enum qs_finding {
#define QS_FINDING(id, name) QS_FOUND_##id,
#include "findings.def"
#undef QS_FINDING
};

enum qs_check {
#define QS_CHECK(id, name) QS_CHECK_##id,
#include "checks.def"
#undef QS_CHECK
};

enum qs_kv_status {
#define QS_KV_STATUS(id, name, severity) QS_KV_##id,
#include "kv_statuses.def"
#undef QS_KV_STATUS
    QS_KV_STATUS_COUNT
};

enum qs_zone {
#define QS_ZONE(id, name, phrase) QS_IN_##id,
#include "zones.def"
#undef QS_ZONE
};

/* What the reporter calls an operand. Checks only copy and compare it. */
struct qs_label {
    const char *name; /* a host address, valid for the life of the process */
    uint8_t role;     /* enum qs_role */
    uint8_t format;   /* enum qs_format */
};

/* Where a bad value is. */
struct qs_spot {
    struct qs_label label; /* with no name: nowhere */
    struct qs_shape shape;
    uint64_t first; /* a logical index or, outside the operand's shape, an offset in bytes */
    uint8_t zone;   /* enum qs_zone */
};

struct qs_record {
    uint32_t sequence; /* the record's number plus one, written last */
    uint32_t site;
    uint32_t follows;    /* the origin's site if this is a mere consequence, else QS_NO_SITE */
    uint32_t last_clean; /* the site last checked clean */
    uint64_t run, count;
    uint64_t call; /* as in the job that published it */
    struct qs_spot spot, suspect;
    int64_t slot;     /* in the KV cache, or negative */
    uint32_t loading; /* as in the job: the reporter must learn whether this was a weight */
    int32_t tactic;
    double values[4]; /* these two are the check's own, for its wording */
    uint8_t detail;
    uint8_t check;    /* enum qs_check */
    uint8_t kind;     /* enum qs_finding */
    uint8_t verdict;  /* enum qs_verdict */
    uint8_t severity; /* enum qs_severity */
    bool has_tactic, is_constant, is_cache, in_graph, was_clean, traps;
};

enum qs_counter {
    QS_REPEATS,
    QS_FOLDED,
    QS_DROPPED,
    QS_STEPS, /* passes through the model */
    /* Runs of an op that held non-finite values which raise no error: */
    QS_UNARMED_RUNS,
    QS_UNGRADED_RUNS,
    QS_COUNTER_COUNT
};

enum qs_arming { QS_DISARMED, QS_ARMED, QS_ARMED_BY_WRITE };

struct qs_mailbox {
    /* Written by the host. */
    uint32_t taken;  /* records that the reporter has written out */
    uint32_t arming; /* enum qs_arming */
    uint32_t resets;
    uint32_t spares; /* in trap mode: every error so far has been suppressed */

    uint32_t served; /* a slot above 0 has been written */
    uint64_t counters[QS_COUNTER_COUNT];
    struct qs_record records[QS_MAILBOX_RECORDS];
    uint64_t site_repeats[QS_MAX_SITES];
};
