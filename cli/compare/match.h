/* A match: a site beside its target, with what the comparison has found so far. */
#pragma once

#include "cli/compare/predict.h"

/* One fault, as one site shows it. */
struct qs_mismatch {
    struct qs_match *match;
    const struct qs_module *module;
    const char *leaf; /* of the projection; null for a whole MLP or its first half */
    int expert;       /* QS_NONE for a dense layer */
    enum qs_mistake_kind kind;
    enum qs_scale_handling use;
    double factor;           /* 0 unless a constant one fits */
    uint64_t first, end;     /* the module's outputs that are wrong; `end` is 0 for all */
    double error, explained; /* relative to the outputs */
    bool is_unrelated;       /* the outputs have the right size, and no likeness */
    char *cause;             /* a clause, or null */
};

struct qs_match {
    const struct qs_sampled_site *site;
    char *key;       /* of the target */
    const char *gap; /* why it could not be compared, as a clause */
    char *bad_input; /* a sample that could not be read, with the cause */
    bool has_no_sharding, has_no_rows;

    struct qs_sharding sharding;
    int *placement; /* each local expert's number in the target */
    bool *is_seen;  /* whether a row shows that this is so */
    int locals, routed;
    bool is_moe, is_original;       /* the file has the weight in 16 or 32 bits */
    const struct qs_module *module; /* the first of its target's */

    /* The precision is chosen once all sites have been seen, so each has its results here. */
    enum qs_precision least, most;
    struct qs_tolerance tolerance;
    struct qs_trial {
        bool fails;
        double usual; /* its median error with any factor taken out, over the usual; 0 if unknown */
        double worst; /* the most, over shards and experts, of the least error in their rows */
        double error, explained;
    } trials[QS_PRECISIONS];
    bool fits_no_precision;
    /* An error above this stands out among those of like sites. It is a fault if a mistake fits. */
    double unusual;

    QS_LIST(struct qs_mismatch) mismatches;
};

struct qs_matches {
    QS_LIST(struct qs_match) list;
};

#define QS_FOR_MATCHES(match, matches)                                                             \
    for (struct qs_match * (match) = (matches)->list.at;                                           \
         (match) < (matches)->list.at + (matches)->list.count; (match)++)

static inline bool qs_is_compared(const struct qs_match *match)
{
    return !match->gap && !match->bad_input && !match->has_no_rows;
}

static inline bool qs_needs_diagnosis(const struct qs_match *match)
{
    const struct qs_trial *trial = &match->trials[match->tolerance.precision];
    return qs_is_compared(match) && (trial->fails || trial->worst > match->unusual);
}

/* Reads the site's rows. Returns false if there are none to compare. */
bool qs_load_rows(struct qs_match *match, struct qs_recorded_rows *rows);

/* A prediction of these rows under the match's sharding and placement, yet to be made. */
struct qs_prediction qs_prediction_for(const struct qs_match *match,
                                       const struct qs_recorded_row *rows, int count);

/* Takes the likeliest sharding, and reads the rows. Returns false if there is nothing to predict.
 */
bool qs_begin_match(struct qs_target *target, struct qs_match *match,
                    struct qs_recorded_rows *rows);

/* From a prediction under that sharding, finds the right one and fills in the trials. */
void qs_conclude_match(struct qs_target *target, struct qs_match *match,
                       struct qs_prediction *whole);
