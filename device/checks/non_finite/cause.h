/* When clean inputs give a bad output: looking for the cause where the scan does not, in the pages
 * that attention read and in the slack that kernels load along with their operands. */
#pragma once

#include "device/checks/non_finite/count.h"
#include "device/common/cache.h"

/* Kernels load K in tiles of up to this many bytes. */
enum { QS_K_TILE_BYTES = 128 };

/* Rows that may be padding can hold NaN on every run, so they are followed up ever more rarely. */
QS_COLD bool qs_output_is_unexplained(const struct qs_job *job)
{
    uint32_t bad = qs_nonfinite_operands(job->header.scratch, QS_COUNTED);
    uint32_t outputs = bad & job->header.written, certain = 0;
    if (!outputs || bad & job->header.constants || job->header.scratch->reads_stored_nan)
        return false;
    QS_FOR_OPERANDS (i, bad)
        certain |= (uint32_t)qs_is_certain(job, i) << i;
    if (certain || bad != outputs)
        return certain && !(certain & ~outputs);
    uint64_t earlier = qs_site(job)->nonfinite_runs;
    return (earlier & (earlier - 1)) == 0;
}

QS_INLINE void qs_probe_slack(const struct qs_job *job, uint32_t operand, const uint8_t *at)
{
    const struct qs_region *region = &job->operands[operand].region;
    if (at >= region->base &&
        qs_classify(&region->codes, qs_load_code(&region->codes, at)) != QS_FINITE)
        qs_raise(&job->header.scratch->slack_inverted,
                 ~((uint64_t)(at - region->base) * QS_MAX_OPERANDS + operand));
}

QS_INLINE void qs_search_swizzle_padding(const struct qs_job *job, uint32_t index, uint32_t thread)
{
    const struct qs_operand *operand = &job->operands[index];
    const struct qs_region *region = &operand->region;
    uint64_t stored = region->run_bytes / region->codes.bytes;
    if (stored == qs_elements_from(&operand->shape, 0))
        return;
    for (uint64_t position = thread; position < stored; position += QS_THREADS)
        if (qs_unswizzle(region, &operand->shape, position) == QS_NO_INDEX)
            qs_probe_slack(job, index, region->base + position * region->codes.bytes);
}

/* Only gaps between two runs are read: those are surely inside the allocation. */
QS_INLINE void qs_search_gaps(const struct qs_job *job, uint32_t index, uint32_t thread)
{
    const struct qs_region *region = &job->operands[index].region;
    int64_t begin = (int64_t)region->run_bytes;
    int64_t end = (int64_t)qs_divide_up(begin, QS_K_TILE_BYTES) * QS_K_TILE_BYTES;
    end = end < region->outer_stride[0] ? end : region->outer_stride[0];
    for (uint64_t run = thread; begin < end && run < region->runs; run += QS_THREADS) {
        if ((run + 1) % region->outer_extent[0] == 0)
            continue;
        for (int64_t offset = begin; offset < end; offset += region->codes.bytes)
            qs_probe_slack(job, index, qs_run_address(region, (uint32_t)run) + offset);
    }
}

/* What padding.h let the scan pass over. An operand that the op overwrote holds its bad output by
 * now, so live rows are left alone. */
QS_INLINE void qs_tally_skipped_rows(const struct qs_job *job, uint32_t index)
{
    struct qs_share all = {0, job->operands[index].region.tiles, 1};
    if (qs_any_in_block(job->header.memory->batch.padding_is_nonfinite &&
                        !(job->header.constants >> index & 1)))
        qs_count_share(job, index, all, 1 << QS_PADDING | !qs_is_certain(job, index) << QS_COUNTED);
}

/* Run by one whole block, once all others are done. */
QS_COLD void qs_search_for_cause(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    qs_fence();
    if (!qs_any_in_block(qs_leads_block() && qs_output_is_unexplained(job)))
        return;
    uint32_t output = 0;
    while (!(qs_nonfinite_operands(header->scratch, QS_COUNTED) & header->written & 1U << output))
        output++;
    uint64_t width = qs_row_width(&job->operands[output], header->row_count);
    if (qs_reads_cache(&header->rows) && header->caches && width) {
        uint64_t first = qs_first_index(&header->scratch->of[output].tallies[QS_COUNTED]);
        qs_search_pages(job, (int64_t)(first / width % header->row_count));
    }

    QS_FOR_OPERANDS (i, header->read) {
        const struct qs_operand *operand = &job->operands[i];
        if (operand->gate && *operand->gate == 0)
            continue;
        qs_tally_skipped_rows(job, i);
        QS_FOR_THREADS (thread) {
            if (operand->region.layout == QS_STRIDED)
                qs_search_gaps(job, i, thread);
            else
                qs_search_swizzle_padding(job, i, thread);
        }
    }
    qs_fence();
    qs_any_in_block(false);
}
