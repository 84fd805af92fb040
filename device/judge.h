/* Turning a call's tallies into findings: which operands are faults, and which only follow. */
#pragma once

#include "origin.h"
#include "publish.h"

QS_INLINE uint32_t qs_dirty_operands(const struct qs_scratch *scratch)
{
    uint32_t dirty = 0;
    for (uint32_t i = 0; i < QS_MAX_OPERANDS; i++)
        if (scratch->tallies[i].count[QS_NAN] || scratch->tallies[i].count[QS_INF])
            dirty |= 1U << i;
    return dirty;
}

/* One operand speaks for a call's activations. A bad scale comes first: it spoils its data, and
 * not the other way round. */
QS_INLINE uint32_t qs_leading_operand(const struct qs_job *job, uint32_t dirty)
{
    uint32_t leader = QS_MAX_OPERANDS;
    QS_FOR_OPERANDS (i, dirty) {
        if (qs_is_scale((enum qs_role)job->operands[i].label.role))
            return i;
        if (leader == QS_MAX_OPERANDS)
            leader = i;
    }
    return leader;
}

/* Run by one lane, after every block of a dirty call has added its tallies. */
QS_COLD void qs_judge(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    struct qs_site_memory *site = &header->memory->sites[header->site];
    qs_fence();
    uint32_t dirty = qs_dirty_operands(header->scratch);
    uint32_t outputs = dirty & header->written;
    /* A "weight" that changes from run to run is an activation. */
    uint32_t weights = site->weight_changed ? 0 : dirty & header->weights;
    uint32_t inputs = dirty & ~outputs & ~weights;
    bool outputs_clean = header->written && !outputs && !header->traps;
    site->dirty_runs++;
    site->last_dirty_run = site->runs;
    site->scan_whole = (dirty & header->sampled) || dirty == outputs;

    QS_FOR_OPERANDS (i, weights) {
        struct qs_ruling ruling = {i, QS_NO_SITE, QS_ARRIVED, true};
        qs_publish(job, ruling);
    }

    uint32_t origin = qs_origin_covering(job, site);
    if (inputs || outputs) {
        struct qs_ruling ruling = {qs_leading_operand(job, inputs ? inputs : outputs), origin,
                                   inputs ? QS_ARRIVED : QS_CREATED, false};
        if (header->quantizes && outputs_clean)
            ruling.verdict = QS_ERASED;
        bool from_own_weight =
            inputs ? site->was_weight_origin && (weights || header->memory->origin.fed_back)
                   : weights != 0;
        if (!origin && from_own_weight)
            ruling.follows = header->site;
        qs_publish(job, ruling);
    }

    /* A bad weight that left the output clean, like an expert that got no token, explains nothing
     * downstream. */
    if (!origin && (inputs || !outputs_clean))
        qs_become_origin(job, weights != 0);
    if (header->traps)
        qs_trap_after_report(job);
    memset(header->scratch->tallies, 0, sizeof header->scratch->tallies);
    header->scratch->inputs_dirty = 0;
}
