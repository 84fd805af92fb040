/* The way out of a check: a ring of records and a few counters, in host memory that the GPU maps.
 * Checks write here only when there is something to say; the reporter is the only reader. */
#pragma once

#include "device/protocol/parameters.h"

enum {
    QS_MAX_MAILBOXES = 65,
    QS_MAILBOX_RECORDS = 4096,
    QS_MAX_SITES = 1 << 17,
    QS_LAST_RUN_SLOTS = 1 << 16,
};

#define QS_NO_SITE 0U /* sites are numbered from 1 */

enum qs_role {
#define QS_ROLE(id, name) QS_##id,
#include "device/protocol/roles.def"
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
#include "device/protocol/findings.def"
};

enum qs_check {
#define QS_CHECK(id, ...) QS_CHECK_##id,
#include "device/protocol/checks.def"
    QS_CHECK_COUNT
};

/* For code that is generated from checks.def: these keep their arguments only for some rows. */
#define QS_IF_PLANNED(runs, ...) QS_IF_PLANNED_##runs(__VA_ARGS__)
#define QS_IF_PLANNED_OWN_BLOCKS(...) __VA_ARGS__
#define QS_IF_PLANNED_IN_SCAN(...) __VA_ARGS__
#define QS_IF_PLANNED_BUILT_IN(...)
#define QS_IF_TASK(runs, ...) QS_IF_TASK_##runs(__VA_ARGS__)
#define QS_IF_TASK_OWN_BLOCKS(...) __VA_ARGS__
#define QS_IF_TASK_IN_SCAN(...)
#define QS_IF_TASK_BUILT_IN(...)

/* Records that are no findings have one of these in place of a check. */
enum {
    QS_A_WITHDRAWAL = 0xFE, /* the site's provisional findings no longer stand */
    QS_A_MEASURE = 0xFF,
};

enum qs_kv_status {
#define QS_KV_STATUS(id, name, severity) QS_KV_##id,
#include "device/protocol/kv_statuses.def"
    QS_KV_STATUS_COUNT
};

enum qs_zone {
#define QS_ZONE(id, name, phrase) QS_IN_##id,
#include "device/protocol/zones.def"
};

/* What the reporter calls an operand. Checks only copy and compare it. */
struct qs_label {
    const char *name; /* a host address, valid for the life of the process */
    uint8_t role;     /* enum qs_role */
    uint8_t format;   /* enum qs_format */
};

/* Where a bad value is. */
struct qs_element_location {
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
    struct qs_element_location element, suspect;
    int64_t slot;     /* in the KV cache, or negative */
    uint32_t loading; /* as in the job: the reporter must learn whether this was a weight */
    uint32_t key;     /* tells the fault from its site's others */
    int32_t tactic;
    double values[4]; /* the check's own numbers: see QS_PAYLOAD */
    uint8_t detail;   /* the check's own word for which of its faults this is */
    uint8_t check;    /* enum qs_check */
    uint8_t kind;     /* enum qs_finding */
    uint8_t verdict;  /* enum qs_verdict */
    uint8_t severity; /* enum qs_severity */
    bool has_tactic, is_constant, is_cache, in_graph, was_clean, traps;
    bool is_provisional; /* it may be in dummy weights, so it counts only if they are served */
    bool is_fatal;       /* the op will not survive it */
};

QS_INLINE bool qs_is_activation_going_in(const struct qs_record *record)
{
    uint8_t role = record->element.label.role;
    return !record->is_constant && !record->is_cache &&
           (role == QS_INPUT || role == QS_INPUT_SCALE);
}

/* A record's numbers, as the struct that the check declares for them. */
#define QS_PAYLOAD(name, record) ((struct qs_##name##_payload *)(record)->values)

struct qs_non_finite_payload {
    const char *written_by; /* as in the job, if that is about the bad operand */
    uint32_t reached;       /* for a parameter, the site at which its NaN arrived */
};

enum qs_counter {
    QS_REPEATS,
    QS_FOLDED,
    QS_DROPPED,
    QS_STEPS, /* passes through the model */
    /* Runs of an op that held non-finite values which raise no error: */
    QS_UNARMED_RUNS,
    QS_UNCLASSED_RUNS,
    QS_COMPLETED, /* plus a check: the armed runs in which that check came to a result */
    QS_COUNTER_COUNT = QS_COMPLETED + QS_CHECK_COUNT
};

enum qs_arming {
    QS_DISARMED,
    QS_ARMED,
    QS_ARMED_BY_WRITE,
    QS_ARMED_UNLESS_ENGINE, /* activations count, but the weights may yet prove to be dummies */
};

/* What the suspect comes to if no further op runs. */
enum qs_suspect_outcome { QS_WOULD_BE_NOTE, QS_WOULD_BE_GAP, QS_WOULD_BE_ERROR };

/* In place of an eager call's number. */
#define QS_SERVED_IN_GRAPH UINT32_MAX

struct qs_mailbox {
    /* Written by the host. */
    uint32_t taken;  /* records that the reporter has written out */
    uint32_t arming; /* enum qs_arming */
    uint32_t resets;
    uint32_t commands;   /* counts those that restart the schedule of sampled checks */
    uint32_t skips_trap; /* in trap mode: every error so far has been suppressed */

    uint32_t served;          /* the `write_number` of the first write to a slot above 0, or 0 */
    uint32_t served_after;    /* the position of the weight that ran just before that write */
    uint32_t unclassed_site;  /* the first to find an armed pass whose live rows are not known */
    uint32_t default_outcome; /* enum qs_suspect_outcome, of `suspect` */
    struct qs_record suspect;
    uint64_t counters[QS_COUNTER_COUNT];
    struct qs_record records[QS_MAILBOX_RECORDS];
    uint64_t site_repeats[QS_MAX_SITES];
    /* For each fault that has been repeated: its key, above the low half of its last run. */
    uint64_t last_runs[QS_LAST_RUN_SLOTS];
    struct qs_parameter_table parameters; /* written by the host */
};

QS_INLINE uint32_t qs_last_run_slot(const struct qs_record *record)
{
    return (record->key / 2 + record->site * 0x9E37U) % QS_LAST_RUN_SLOTS;
}
