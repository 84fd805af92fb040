/* What the checks remember between runs, where they run. Host values freeze at graph capture, so
 * all that changes from replay to replay is here. All zeros is the initial state. */
#pragma once

#include "device/protocol/drift.h"
#include "device/protocol/kv_factors.h"
#include "device/protocol/mailbox.h"
#include "device/protocol/scaled_tensor.h"

enum {
    QS_MAX_OPERANDS = 16,
    QS_MAX_TALLIES = QS_MAX_OPERANDS + 1, /* the last is for a check in a job's spare slots */
    QS_MAX_JOBS = 8,                      /* in one launch */
    QS_MAX_PASSES = 4,
    QS_WEIGHT_SAMPLES = 8,
    QS_SITE_FAULTS = 20,
    QS_FOLLOWED_SCALES = 4,
    QS_MAX_BATCH_ROWS = 1 << 18,
    QS_BAD_WEIGHTS = 4093,
};

/* A site's searches of the parameters near it. */
struct qs_parameter_blame {
    uint32_t epoch;
    uint32_t count, first; /* of the bad elements */
    uint16_t pause, skipped;
    uint16_t number; /* of the parameter that the last search found, or 0 */
    uint8_t found;   /* enum qs_class */
};

/* The scales of a site that are measured again when they change. */
struct qs_followed_scales {
    uint16_t keys[QS_FOLLOWED_SCALES]; /* of their last values */
    uint8_t commands;                  /* as of the last measure */
    uint8_t measures;                  /* posted since that changed */
};

/* A site's last run that held NaN or infinity, if those were only an origin's in its input. */
struct qs_last_consequence {
    bool is_valid;
    uint8_t counter;  /* enum qs_counter */
    uint8_t commands; /* as of that run */
};

/* Runs are numbered from 1. A run that is only remembered has the low half of its number. */
struct qs_site_memory {
    uint64_t runs;                      /* that have ended */
    uint8_t samples[QS_WEIGHT_SAMPLES]; /* bytes of the weight, as of the last run */
    uint32_t epoch, next_due;           /* of the schedule of sampled checks */
    uint8_t times_due;                  /* in this epoch */
    bool scan_whole;                    /* do not trust a sample on the next run */
    bool opens_pass;                    /* learnt after the site's jobs were captured */
    bool tolerates_odd_scales;          /* the last scale check found them harmless */
    bool weight_is_volatile;            /* its last change came within two runs of the one before */
    bool records_next;                  /* the recorder wants the next run, due or not */
    uint16_t measured;                  /* a bit per operand whose measure has been posted */
    uint32_t shards_fingerprint;        /* of the scales that the weight was last held to */
    uint32_t input_scale;               /* as a key, at the last scale check */
    uint32_t kv_fingerprint;            /* of the KV scales that were last found harmless */
    struct qs_followed_scales followed;
    uint16_t kv_folding; /* for attention: what K's scale is folded with, as a key */

    /* For a KV write. Attention uses `kv_scales` too, if its writer's cannot be seen. */
    float kv_scales[QS_Q_SIDE][QS_HEADS_COMPARED]; /* that it last used; 0 if unknown */
    uint32_t stored_by;                            /* the origin of a NaN that it has stored */
    uint32_t ever_stored_by; /* the same, even once that one has been overwritten */
    uint32_t stored_resets;  /* as in the mailbox, when it stored that */
    uint32_t stored_slot;    /* where that NaN is */
    uint32_t last_slot;      /* plus one, of its last live first row; 0 if unknown */
    uint32_t last_entry;     /* a hash of what it left there; 0 if unknown */
    uint32_t earlier_writer; /* another site that writes to the same buffer */
    uint32_t last_reader;    /* the last attention that came with new scales */

    uint64_t repeats;
    uint32_t nonfinite_runs, last_nonfinite_run;
    uint32_t changed_run;       /* the last that saw another weight than the run before */
    uint32_t weight_origin_run; /* the last that began with the site's own weight as the origin */
    uint32_t origin_serial;     /* the origin under which the site last ran */
    uint32_t clean_under;    /* the key of an origin that has fired in front and not reached it */
    bool clean_under_spread; /* although it had spread */
    struct qs_last_consequence last_consequence;
    uint32_t resets; /* as in the mailbox, when `faults` was last used */
    uint16_t runs_under_origin, fault_count;
    uint32_t faults[QS_SITE_FAULTS]; /* keys of what has been published */
    struct qs_parameter_blame blame;
};

/* The fault that later non-finite activations are taken to follow from. */
struct qs_origin {
    uint32_t site;   /* where it shows; QS_NO_SITE when there is none */
    uint32_t blamed; /* where it was reported: for a NaN in the KV cache, another site */
    uint32_t serial;
    uint32_t step;          /* at which it fired */
    uint32_t place;         /* ops before this place cannot follow from it in the same pass */
    uint32_t next_position; /* of the first weight that ran at that place or after it */
    bool is_weight;
    bool has_spread;      /* its non-finite values have been seen in an activation */
    bool is_of_last_pass; /* the model has gone back since it fired */
    bool fed_back;        /* an earlier site has held NaN or infinity since */
    /* What has run since the last op that held its non-finite values. */
    bool has_clean_op;
    uint8_t clean_writes;
};

/* The rows of the pass that is running, as its last KV write saw them. */
struct qs_batch {
    uint32_t rows;       /* 0 once the pass is over */
    uint32_t given_rows; /* those that the write had, which may leave out padding */
    uint32_t live_rows;  /* up to the last live one */
    uint32_t live_count; /* less than that if there is padding in between */
    uint32_t position;   /* of the last weight before the write */
    uint32_t writer;     /* the site of the write */
    uint32_t writes_due; /* times that the model has come back to the write, and gone past it */
    bool padding_is_nonfinite; /* in some op since the write */
    bool began_pass;           /* no weight had ended the pass before */
    bool serves_unwritten;     /* attention has served a sequence since a write was due */
};

/* Non-finite values in rows that may or may not be live, kept until a later op tells. */
struct qs_suspect {
    uint32_t site; /* QS_NO_SITE when there is none */
    uint32_t place;
    uint64_t row, rows; /* rows is 0 unless a KV write could say whether `row` is live */
    bool explained;     /* it may well have come from padding */
    bool opens_pass, armed;
    bool follows_write;   /* of its own pass */
    bool may_open_pass;   /* as in qs_may_open_pass; it is `explained` unless `row` had a slot */
    bool is_gathered;     /* as in qs_rows_are_gathered */
    bool exceeds_padding; /* it has more bad values than the batch's padding could give it */
    bool was_created;     /* by an op that is no quantizer, from finite inputs */
    bool weights_unscanned;
    bool warms_up; /* engines run its op on uninitialised weights */
    struct qs_record record;
};

/* A pass through the model. There is more than one where threads take turns on microbatches. */
struct qs_pass {
    struct qs_origin origin;
    struct qs_batch batch;
    uint32_t position; /* of the last weight that ran */
    uint32_t last_clean;
    uint32_t weight_site, weight_rows;     /* of that weight's op; no rows if they are permuted */
    float query_scales[QS_HEADS_COMPARED]; /* of the last quantizer that may have made queries */
    struct qs_suspect suspect;
    /* A confirmed suspect whose op is blamed only once its next run has scanned its weights. */
    struct qs_record awaits_weights;
    uint8_t default_outcome; /* as in the mailbox */
    bool live[QS_MAX_BATCH_ROWS];
};

/* Indexed by QS_NAN and QS_INF. All zeros is an empty tally. */
struct qs_tally {
    uint64_t count[2];
    uint64_t first_inverted[2]; /* ~index, so that a maximum finds the lowest */
};

/* What the last sweep found in a sampled weight. An entry belongs to the first that takes it. */
struct qs_bad_weight {
    uint32_t owner; /* site * QS_MAX_OPERANDS + operand */
    uint32_t tile;  /* where some claim begins that held a bad value */
    uint32_t run, commands;
    struct qs_tally tally;
};

struct qs_memory {
    struct qs_pass passes[QS_MAX_PASSES];
    uint32_t commands, restarts; /* their sum is the epoch of the schedule */
    uint32_t kv_epoch;           /* counts changes in the scales of any KV write */
    bool has_labels;             /* until there has been a KV write, every row is live */
    bool has_served;             /* as in the mailbox */
    uint32_t origins;
    uint32_t published;
    uint32_t lock;              /* held by the coordinator that is on its slow path */
    uint32_t requantized_step;  /* the last at which a weight's codes and scales moved together */
    uint32_t recalibrated_step; /* the last at which a static input scale was found changed */
    bool padding_noted, unclassed_noted;
    bool has_garbage; /* padding or a warm-up has held a non-finite value */
    /* A suspect that exceeded the padding has proved harmless, so ops leave rows unwritten here.
     * Indexed by `is_gathered`. */
    bool has_unwritten_rows[2];
    uint64_t counters[QS_COUNTER_COUNT];
    struct qs_site_memory sites[QS_MAX_SITES];
    struct qs_producer_samples producer_samples[QS_PRODUCER_SLOTS];
    struct qs_bad_weight bad_weights[QS_BAD_WEIGHTS];
    union qs_drift_cell drift[QS_DRIFT_CELLS]; /* the first is not used */
};

/* What a row is to the op. In a cache that is read, the last two are page tails and block 0. */
enum qs_row_class { QS_COUNTED, QS_PADDING, QS_NULL_SLOT, QS_ROW_CLASS_COUNT };

/* How far a launch has got. It is all zeros between launches. */
struct qs_progress {
    uint32_t arrivals[QS_MAX_JOBS]; /* of each job's workers */
    uint32_t turn;                  /* jobs with a lower number may take the slow path */
    uint32_t is_awaited;            /* a worker waits for its turn */
    uint32_t is_held;               /* a worker keeps the host's next kernel from starting */
};

/* Where the blocks of one call's checks meet. The coordinator leaves it zeroed, so calls that are
 * ordered among themselves can share one. */
struct qs_scratch {
    struct qs_progress progress; /* of a launch whose first job is this call's */
    uint32_t bad_padding;        /* a bit per operand whose padding the scan has passed over */
    uint32_t pending;            /* a bit per planned check that has something to report */
    uint64_t nonfinite;      /* for each class of row, a bit per operand whose tally is not empty */
    uint64_t slack_inverted; /* ~(offset * QS_MAX_OPERANDS + operand) of a NaN beside an operand */
    bool has_recorder;
    bool must_report; /* the pre-op job has taken the slow path */
    bool repeats_consequence;
    bool reads_stored_nan, met_odd_scale, blames_parameter;
    bool weight_has_changed, has_drifted;
    bool misreads_scales;            /* the call has a `scale-shape` error */
    bool was_due;                    /* a sampled check has run because its turn had come */
    bool has_restarted;              /* the call has restarted the schedules */
    bool cache_is_replaced;          /* a writer's last entry is no longer what it wrote */
    uint32_t kv_writer;              /* the site whose last entry attention reads, if any */
    uint32_t swept[QS_MAX_OPERANDS]; /* tiles of a sampled weight that some block has claimed */
    /* For each slot of the job: the scan's tallies, or a planned check's (see QS_TALLY). */
    struct {
        struct qs_tally tallies[QS_ROW_CLASS_COUNT];
    } of[QS_MAX_TALLIES];
};

QS_INLINE uint32_t qs_nonfinite_operands(const struct qs_scratch *scratch,
                                         enum qs_row_class row_class)
{
    return (uint16_t)(QS_SHARED(scratch->nonfinite) >> row_class * QS_MAX_OPERANDS);
}

QS_INLINE void qs_add_nonfinite(struct qs_scratch *scratch, uint32_t operand,
                                enum qs_row_class row_class, enum qs_class found, uint64_t count,
                                uint64_t first)
{
    struct qs_tally *tally = &scratch->of[operand].tallies[row_class];
    qs_add(&tally->count[found], count);
    qs_raise(&tally->first_inverted[found], ~first);
    qs_or64(&scratch->nonfinite, (uint64_t)1 << (row_class * QS_MAX_OPERANDS + operand));
}

QS_INLINE void qs_add_tally(struct qs_scratch *scratch, uint32_t operand,
                            enum qs_row_class row_class, const struct qs_tally *tally)
{
    QS_ROLLED
    for (int found = QS_NAN; found <= QS_INF; found++)
        if (tally->count[found])
            qs_add_nonfinite(scratch, operand, row_class, (enum qs_class)found, tally->count[found],
                             ~tally->first_inverted[found]);
}

/* The class of the tally's lowest index. */
QS_INLINE enum qs_class qs_first_class(const struct qs_tally *tally)
{
    return tally->first_inverted[QS_INF] > tally->first_inverted[QS_NAN] ? QS_INF : QS_NAN;
}

QS_INLINE uint64_t qs_first_index(const struct qs_tally *tally)
{
    return ~tally->first_inverted[qs_first_class(tally)];
}
