/* The checks of one call, or half of them. A call has a pre-op job, which scans what the op reads,
 * and a post-op job if its outputs are checked. A single job behind the op may do the work of both.
 */
#pragma once

#include <stddef.h>

#include "device/protocol/indices.h"
#include "device/protocol/state.h"

/* A slot of a job. It holds a tensor to scan or, from the union on, a check's arguments. Those may
 * run on into the next slots, and the first slot's shape and label then describe their subject. */
struct qs_operand {
    const float *gate; /* if set, the op reads this operand only when *gate is not zero */
    /* One row of the batch, in runs or, if there is only one run, in bytes. 0 unless the operand's
     * rows follow one another in memory order. */
    uint64_t row_span;
    struct qs_shape shape;
    struct qs_label label;
    union {
        struct qs_region region;
        struct qs_cache cache;
        struct qs_scaled_tensor scaled;
    };
};

enum { QS_ARGS_OFFSET = offsetof(struct qs_operand, region) };

/* Several checks may share one set of arguments. Each has a slot's room in the scratch too, and is
 * numbered by that slot. */
struct qs_planned_check {
    uint8_t check; /* enum qs_check */
    uint8_t args;  /* the slot at which they begin */
};

enum qs_work {
    QS_SCAN_WHOLE,
    QS_SCAN_WINDOW,   /* of a sampled weight */
    QS_SCAN_IF_SHOWN, /* a product's input, where the output's column shows that it may be bad */
    QS_SCAN_ENTRIES,  /* that a KV write has written, or a sample of attention's */
    QS_RUN_CHECK,     /* the task's `operand` numbers a planned check */
    QS_WATCH_WEIGHTS, /* for a change */
    QS_WATCH_SITE,    /* for the reasons for the slow path that the task's `operand` holds */
    QS_WATCH_CACHE,   /* for new scales, and a NaN that is known to be stored */
    QS_SEARCH_SLACK,  /* beside inputs that will be gone when the outputs are scanned */
    QS_SEARCH_GAPS,   /* the same, where all that slack lies between even rows */
};

/* What reads or writes the state of the pass on every run, and so is the coordinator's to do. */
enum qs_duty {
    QS_LABEL_BATCH = 1,
    QS_EXPECT_WRITE = 2,
    QS_KEEP_QUERY_SCALE = 4,
};

/* Why a block needs the slow path, besides NaN or infinity in its share. */
enum qs_slow_path_reason { QS_RESCAN_WEIGHT = 1, QS_WANTS_SCALE_CHECK = 2, QS_MET_ODD_SCALE = 4 };

/* Each block does one task, so that no load waits for another operand's. */
struct qs_task {
    uint16_t end; /* its blocks are those from the task before's end up to this */
    uint8_t work; /* enum qs_work */
    uint8_t operand;
};

/* One for each operand, and those that have none of their own. */
enum { QS_MAX_TASKS = QS_MAX_TALLIES + 4 };

/* The first column of a product. NaN or infinity in a row of its input spoils that row of it. */
struct qs_output_column {
    const uint8_t *first;
    int64_t stride; /* in bytes */
    struct qs_codes codes;
    uint16_t inputs; /* those that are scanned only where it is not finite */
};

/* The 16-bit masks hold one bit per operand. */
struct qs_job_header {
    struct qs_scratch *scratch;
    struct qs_memory *memory;
    struct qs_pass *pass;
    uint32_t site;
    uint32_t position;      /* of the op's weight in the model; 0 if it has none */
    uint32_t blocks;        /* of workers */
    uint16_t runs_per_roll; /* of the sampled weights */
    uint32_t commands;      /* as in the mailbox, when the host made the call */
    uint16_t read;          /* all that the op reads, but for caches */
    uint16_t sampled;       /* weights of which a rolling share is scanned */
    uint16_t written;       /* outputs that are checked */
    uint16_t weights;       /* weights and their scales */
    uint16_t constants;     /* those, and static scales */
    uint16_t caches;
    uint16_t scaled_tensors;   /* the slots of the scale check's arguments */
    uint16_t checked_scales;   /* their scales */
    uint16_t every_run_scales; /* of those, flat FP32 ones that are looked at on every run */
    uint16_t exponents;        /* of those, the ones that must be powers of two */
    uint16_t running_totals; /* checks that may add to their tallies, yet have nothing to report */
    uint8_t slots;      /* that are in use: either job of the call may have to report on them all */
    uint8_t duties;     /* enum qs_duty */
    bool opens, closes; /* it is the call's first job; its last */
    bool labels_batch;  /* a KV write or, in a model with no checked one, attention */
    bool follows_op;    /* this pre-op job scans the outputs too */
    /* Other ops may overwrite the activations that the op read before the post-op job runs. */
    bool outlives_inputs;
    bool is_probed; /* the sampled weights' shares are left to weight_probe.h */
    bool watches_cache;
    bool in_graph, traps, quantizes, receives, warms_up, has_tactic, is_deep;
    bool reported_early; /* this pre-op job must report or trap before the op runs */
    bool op_asserts;     /* on this GPU, that its scales are powers of two. Never set in a graph */
    bool checks_every_scale; /* on this run, whether or not it is due */
    bool opens_pass;         /* it runs in front of the model's first weight */
    bool may_open_pass;      /* its site is new, and follows what may be the model's last weight */
    uint8_t pass_number;
    bool joins_passes; /* its input may come from any pass, as a head takes all microbatches */
    /* Sites that have turned out to be in front of the first weight, which is this op's. */
    uint32_t rejoined_count, rejoined_site;
    struct qs_task tasks[QS_MAX_TASKS];
    const uint8_t *samples[QS_WEIGHT_SAMPLES]; /* null where the op has no weight */
    struct qs_watched watched;

    /* For a call that is recorded: see samples.h. Behind the op, it has either the slot of the
     * recorder's arguments or an enum qs_miss. */
    struct qs_recorder *recorder;
    struct qs_sample_ring *ring;
    uint8_t recording, miss;

    struct qs_mailbox *mailbox;
    struct qs_dump_buffer *dump_buffer; /* null unless a dump is still wanted */
    uint64_t call;                      /* its number among those that are kept for a dump */
    /* The site of the latest KV write to the cache that the op's input is, or is copied from. For a
     * write: the one that came before it in the buffer's list of writers. */
    uint32_t writer;
    /* For attention with no KV write of its own, the head of that list; else QS_NO_SITE. */
    uint32_t any_writer;
    uint32_t write_number; /* counts the host's calls of KV writes */
    uint32_t loading;      /* numbers the quantizer calls whose input may be a weight; else 0 */
    int32_t tactic;
    uint32_t page_size;
    uint16_t generation;      /* of the GPU, such as 9; 0 on the host */
    uint16_t written_by_mask; /* the inputs that `written_by` is about */
    const char *written_by;   /* the kernel that last had them: a host address, or null */
    struct qs_planned_check checks[QS_MAX_TALLIES];
    uint64_t row_count; /* of the op's first activation */
    struct qs_rows rows;
    struct qs_kv_factors kv;
    struct qs_output_column column;
};

/* A fused MoE's operands and scales can fill a job, so its recomputation and recording may run on
 * into spare slots, which no mask has a bit for. */
enum { QS_SPARE_SLOTS = 4 };
struct qs_job {
    struct qs_job_header header;
    struct qs_operand operands[QS_MAX_OPERANDS + QS_SPARE_SLOTS];
};

#define QS_FOR_OPERANDS(index, mask)                                                               \
    for (uint32_t index = 0; (uint32_t)(mask) >> (index); (index)++)                               \
        if ((mask) >> (index)&1)

/* A block's part of a task: the items first, first + step, ... below end. */
struct qs_share {
    uint32_t first, end, step;
};

/* The numbers below `total` that a thread takes, where a share's items are groups of threads. */
#define QS_FOR_SHARE(number, share, thread, total)                                                 \
    for (uint32_t number = (share).first * QS_THREADS + (thread); (number) < (total);              \
         (number) += (share).step * QS_THREADS)

QS_INLINE void *qs_args_at(const struct qs_job *job, uint32_t index)
{
    return (char *)job->operands + index * sizeof(struct qs_operand) + QS_ARGS_OFFSET;
}

#define QS_ARGS(name, job, index) ((const struct qs_##name##_args *)qs_args_at(job, index))
#define QS_TALLY(name, job, number) ((struct qs_##name##_tally *)&(job)->header.scratch->of[number])

QS_INLINE const struct qs_quantizer *qs_quantizer_at(const struct qs_job *job, uint32_t index)
{
    return (const struct qs_quantizer *)qs_args_at(job, index);
}

QS_INLINE uint32_t qs_inputs_that_are_gone(const struct qs_job_header *header)
{
    return header->outlives_inputs ? header->read & ~header->constants : 0;
}

QS_INLINE bool qs_keeps_query_scale(const struct qs_job_header *header)
{
    return header->kv.makes_queries && header->kv.sides[QS_Q_SIDE].tensors[0];
}

QS_INLINE bool qs_is_gated_off(const struct qs_operand *operand)
{
    return operand->gate && *operand->gate == 0;
}

QS_INLINE struct qs_site_memory *qs_site(const struct qs_job *job)
{
    return &job->header.memory->sites[job->header.site];
}

/* Of a job that watches its weights. */
QS_INLINE struct qs_watch *qs_watch_of(const struct qs_job *job)
{
    return &job->header.memory->drift[job->header.watched.watch].watch;
}

QS_INLINE uint64_t qs_this_run(const struct qs_job *job)
{
    return QS_SHARED(qs_site(job)->runs) + 1;
}

QS_INLINE bool qs_is_this_run(const struct qs_job *job, uint32_t run)
{
    return run == (uint32_t)qs_this_run(job);
}

QS_INLINE bool qs_rejoins(const struct qs_job_header *header, uint32_t site)
{
    return site - header->rejoined_site < header->rejoined_count;
}

QS_INLINE bool qs_opens_pass(const struct qs_job *job)
{
    return job->header.opens_pass || (!job->header.position && QS_SHARED(qs_site(job)->opens_pass));
}

/* Orders the ops of a pass. One with no weight comes just after the last weight that ran. */
QS_INLINE uint32_t qs_place(const struct qs_job *job)
{
    if (job->header.position)
        return 2 * job->header.position;
    return qs_opens_pass(job) ? 1 : 2 * job->header.pass->position + 1;
}
