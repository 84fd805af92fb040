/* What the last sweep counted in each sampled weight that is bad, for the runs that repeat it. */
#pragma once

#include "device/common/schedule.h"

/* Null if another weight has the entry, or with `takes` unset if none has. */
QS_INLINE struct qs_bad_weight *qs_bad_weight_of(const struct qs_job *job, uint32_t index,
                                                 bool takes)
{
    uint32_t owner = job->header.site * QS_MAX_OPERANDS + index;
    struct qs_bad_weight *entry = &job->header.memory->bad_weights[owner % QS_BAD_WEIGHTS];
    if (takes)
        qs_swap_if32(&entry->owner, 0, owner);
    return QS_SHARED(entry->owner) == owner ? entry : NULL;
}

/* From the report, for sampled weights that it names. */
QS_INLINE void qs_note_bad_weights(const struct qs_job *job, uint32_t operands)
{
    QS_FOR_OPERANDS (i, operands) {
        struct qs_bad_weight *entry = qs_bad_weight_of(job, i, false);
        if (!entry)
            continue;
        entry->run = (uint32_t)qs_this_run(job);
        entry->commands = qs_commands(job);
        entry->tally = job->header.scratch->of[i].tallies[QS_COUNTED];
    }
}

/* By a leader. It claims the whole weight, so that only one block does this. */
QS_INLINE void qs_repeat_tally(const struct qs_job *job, uint32_t index)
{
    if (qs_swap_if32(&job->header.scratch->swept[index], 0, job->operands[index].region.tiles))
        qs_add_tally(job->header.scratch, index, QS_COUNTED,
                     &qs_bad_weight_of(job, index, false)->tally);
}
