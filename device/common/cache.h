/* Paged KV caches. Only entries that an op names are read: those that a step writes, a sample
 * of those that attention reads, and a whole sequence's when its output is bad. */
#pragma once

#include "device/common/rows.h"
#include "device/common/tally.h"

QS_INLINE int64_t qs_slot_of_index(const struct qs_operand *operand, uint64_t index)
{
    const struct qs_shape *shape = &operand->shape;
    uint64_t page = index / qs_elements_from(shape, 1), size = operand->cache.page_size;
    return (int64_t)(page * size + index / qs_elements_from(shape, shape->token_axis + 1) % size);
}

struct qs_unit {
    const uint8_t *at; /* null if the cache has no such slot */
    uint64_t index;    /* logical, of its first element */
};

QS_INLINE struct qs_unit qs_find_unit(const struct qs_operand *operand, int64_t slot,
                                      uint32_t number)
{
    const struct qs_cache *cache = &operand->cache;
    const struct qs_shape *shape = &operand->shape;
    struct qs_unit unit = {NULL, 0};
    uint32_t page = (uint32_t)slot / cache->page_size;
    if (slot < 0 || slot > UINT32_MAX || page >= shape->extent[0])
        return unit;
    unit.at = cache->base + page * cache->stride[0];
    uint32_t rest = number * cache->unit_elements, inner = 1;
    QS_ROLLED
    for (int axis = shape->rank - 1; axis > 0; axis--) {
        uint32_t extent = (uint32_t)shape->extent[axis];
        uint32_t place = (uint32_t)slot - page * cache->page_size;
        if (axis != shape->token_axis) {
            place = rest % extent;
            rest /= extent;
        }
        unit.at += place * cache->stride[axis];
        unit.index += place * inner;
        inner *= extent;
    }
    unit.index += (uint64_t)page * inner;
    return unit;
}

QS_INLINE bool qs_unit_has_nonfinite(const struct qs_cache *cache, struct qs_unit unit)
{
    if (!unit.at)
        return false;
    return cache->unit_elements > 1
               ? qs_chunk_has_nonfinite(&cache->codes, qs_load_chunk(unit.at))
               : qs_classify(&cache->codes, qs_load_code(&cache->codes, unit.at)) != QS_FINITE;
}

QS_COLD void qs_tally_unit(const struct qs_job *job, uint32_t operand, int64_t slot,
                           uint32_t number, enum qs_row_class row_class)
{
    const struct qs_cache *cache = &job->operands[operand].cache;
    struct qs_unit unit = qs_find_unit(&job->operands[operand], slot, number);
    if (!qs_unit_has_nonfinite(cache, unit))
        return;
    struct qs_tally tally = {{0, 0}, {0, 0}};
    if (cache->unit_elements > 1)
        qs_count_at_once(&cache->codes, qs_load_chunk(unit.at), unit.index, &tally);
    else
        qs_tally_locally(&tally, qs_classify(&cache->codes, qs_load_code(&cache->codes, unit.at)),
                         1, unit.index);
    qs_add_tally(job->header.scratch, operand, row_class, &tally);
    qs_fence();
}

/* A hash of the address and the first bytes of a unit. Never 0. */
QS_INLINE uint32_t qs_unit_hash(const struct qs_cache *cache, struct qs_unit unit)
{
    uint32_t word = cache->unit_elements > 1 ? qs_load_chunk(unit.at).word[0]
                                             : qs_load_code(&cache->codes, unit.at);
    return (uint32_t)qs_mix(qs_mix((uintptr_t)unit.at, 0), word) | 1;
}

/* FlashAttention 3 leaves out a split of the keys whose scores are NaN, so its output stays finite.
 * On one run in four, a stretch of one sequence is therefore scanned, and the stretches take turns.
 */
enum { QS_RUNS_PER_CACHE_SAMPLE = 4, QS_CACHE_SAMPLE_UNITS = 16 * QS_THREADS };

/* The tokens that are scanned: a KV write's rows, or the length of attention's stretch. */
QS_INLINE uint32_t qs_entries_scanned(const struct qs_job *job, uint32_t index)
{
    uint32_t units = job->operands[index].cache.units;
    return qs_writes_cache(&job->header.rows) ? (uint32_t)job->header.row_count
                                              : (QS_CACHE_SAMPLE_UNITS + units - 1) / units;
}

/* The slot of a token in this run's stretch, or -1. Block 0 stands in for pages that are gone. */
QS_INLINE int64_t qs_sampled_slot(const struct qs_job *job, uint32_t number, uint32_t stretch,
                                  uint32_t run)
{
    int64_t sequences = qs_sequence_count(&job->header.rows);
    if (sequences <= 0)
        return -1;
    uint32_t turn = run / QS_RUNS_PER_CACHE_SAMPLE, sequence = turn % (uint32_t)sequences;
    int64_t length = qs_sequence_length(job, sequence);
    if (length <= 0 || length > INT32_MAX)
        return -1;
    uint32_t stretches = ((uint32_t)length + stretch - 1) / stretch, size = job->header.page_size;
    uint32_t token = turn / (uint32_t)sequences % stretches * stretch + number;
    int64_t page = token < length ? qs_page_of(job, sequence, token / size) : 0;
    return page > 0 ? page * size + token % size : -1;
}

QS_INLINE bool qs_scan_unit(const struct qs_job *job, uint32_t index, int64_t slot, uint32_t number,
                            bool tallies)
{
    const struct qs_operand *operand = &job->operands[index];
    enum qs_row_class row_class = qs_classify_slot(&job->header.rows, slot);
    if (row_class == QS_PADDING)
        return false;
    struct qs_unit unit = qs_find_unit(operand, slot, number % operand->cache.units);
    bool bad = qs_unit_has_nonfinite(&operand->cache, unit);
    bool is_first = !number && !(job->header.caches & ((1U << index) - 1));
    if (is_first && row_class == QS_COUNTED && qs_writes_cache(&job->header.rows)) {
        qs_site(job)->last_entry = unit.at ? qs_unit_hash(&operand->cache, unit) : 0;
        qs_fence();
    }
    if (bad && tallies)
        qs_tally_unit(job, index, slot, number % operand->cache.units, row_class);
    return bad;
}

/* A constant for qs_scan_entries. The first leaves out the KV writes that go through a page table.
 */
enum qs_entry_scan { QS_LOOK_BY_SLOTS, QS_LOOK, QS_LOOK_AND_COUNT };

/* Returns whether this thread met a non-finite value in those entries. The share's items are groups
 * of QS_THREADS units. */
QS_INLINE bool qs_scan_entries(const struct qs_job *job, uint32_t index, struct qs_share share,
                               enum qs_entry_scan scan)
{
    uint32_t units = job->operands[index].cache.units, tokens = qs_entries_scanned(job, index);
    bool writes = qs_writes_cache(&job->header.rows), bad = false;
    uint32_t run = writes ? 0 : (uint32_t)QS_SHARED(qs_site(job)->runs);
    if (run % QS_RUNS_PER_CACHE_SAMPLE)
        return false;
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        QS_FOR_SHARE (i, share, thread, tokens * units) {
            int64_t slot = !writes                    ? qs_sampled_slot(job, i / units, tokens, run)
                           : scan == QS_LOOK_BY_SLOTS ? qs_given_slot(job, i / units)
                                                      : qs_slot_of_row(job, i / units);
            bad |= qs_scan_unit(job, index, slot, i, scan == QS_LOOK_AND_COUNT);
        }
    }
    return bad;
}

/* A sequence's pages, as far as its table really reaches. */
QS_INLINE int64_t qs_page_count(const struct qs_job *job, int64_t length)
{
    const struct qs_rows *rows = &job->header.rows;
    int64_t most = rows->source == QS_ROWS_TABLE ? rows->lists[0].width : rows->lists[0].count;
    int64_t pages = length > 0 ? (int64_t)qs_divide_up(length, job->header.page_size) : 0;
    return pages < most ? pages : most;
}

QS_INLINE void qs_search_page(const struct qs_job *job, int64_t page, int64_t used,
                              enum qs_row_class rest)
{
    uint32_t size = job->header.page_size;
    QS_FOR_OPERANDS (i, job->header.caches) {
        uint32_t units = job->operands[i].cache.units;
        QS_FOR_THREADS (thread) {
            for (uint64_t item = thread; page >= 0 && item < (uint64_t)size * units;
                 item += QS_THREADS) {
                int64_t token = (int64_t)(item / units);
                qs_tally_unit(job, i, page * size + token, (uint32_t)(item % units),
                              token < used ? QS_COUNTED : rest);
            }
        }
    }
}

/* Tallies what one row of queries attended to, the tail of its last page, and block 0, which
 * kernels load in place of pages that do not exist. Run by one whole block. */
QS_COLD void qs_search_pages(const struct qs_job *job, int64_t row)
{
    int64_t sequence = qs_sequence_of_row(job, row);
    int64_t length = qs_sequence_length(job, sequence);
    int64_t pages = qs_page_count(job, length);
    for (int64_t number = 0; number < pages; number++)
        qs_search_page(job, qs_page_of(job, sequence, number),
                       length - number * job->header.page_size, QS_PADDING);
    qs_search_page(job, 0, 0, QS_NULL_SLOT);
}

QS_INLINE bool qs_thread_reads_slot(const struct qs_job *job, int64_t slot)
{
    int64_t size = job->header.page_size;
    bool reads = false;
    for (int64_t sequence = 0; sequence < qs_sequence_count(&job->header.rows); sequence++) {
        int64_t length = qs_sequence_length(job, sequence);
        QS_FOR_THREADS (thread) {
            for (int64_t number = thread; number < qs_page_count(job, length); number += QS_THREADS)
                reads |= qs_page_of(job, sequence, number) == slot / size &&
                         number * size + slot % size < length;
        }
    }
    return reads;
}

/* A NaN that was stored comes back at every step, until its sequence ends. Notes in the scratch
 * when this run reads it or, for an op with no page table, may. An entry that the op does not name
 * is not read: the engine may have unmapped it. Run by one whole block. */
QS_COLD void qs_watch_stored_nan(const struct qs_job *job)
{
    struct qs_site_memory *writer = &job->header.memory->sites[job->header.writer];
    if (!qs_any_in_block(writer->stored_by != QS_NO_SITE))
        return;
    int64_t slot = writer->stored_slot;
    bool has_table = qs_reads_cache(&job->header.rows), bad = !has_table;
    if (has_table && !qs_any_in_block(qs_thread_reads_slot(job, slot)))
        return;
    QS_FOR_OPERANDS (i, has_table ? job->header.caches : 0) {
        QS_FOR_THREADS (thread) {
            for (uint32_t unit = thread; unit < job->operands[i].cache.units; unit += QS_THREADS)
                bad |= qs_unit_has_nonfinite(&job->operands[i].cache,
                                             qs_find_unit(&job->operands[i], slot, unit));
        }
    }
    bad = qs_any_in_block(bad);
    if (qs_leads_block()) {
        if (!bad)
            writer->stored_by = QS_NO_SITE;
        job->header.scratch->reads_stored_nan = bad;
        qs_fence();
    }
}

/* For a slot that attention reads. */
QS_INLINE bool qs_holds_entry(const struct qs_job *job, int64_t slot, uint32_t hash)
{
    QS_FOR_OPERANDS (i, job->header.caches) {
        struct qs_unit unit = qs_find_unit(&job->operands[i], slot, 0);
        if (unit.at && qs_unit_hash(&job->operands[i].cache, unit) == hash)
            return true;
    }
    return false;
}

/* An address does not say who filled a cache: layers share buffers, and a new cache may lie where a
 * freed one did. Notes in the scratch whose last entry attention reads. Run by one whole block. */
QS_COLD void qs_find_kv_writer(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    uint32_t writer = header->any_writer ? header->any_writer : header->writer;
    while (writer && qs_reads_cache(&header->rows)) {
        const struct qs_site_memory *site = &header->memory->sites[writer];
        int64_t slot = (int64_t)qs_from_leader(site->last_slot) - 1;
        if (qs_any_in_block(slot >= 0 && qs_thread_reads_slot(job, slot)) && qs_leads_block()) {
            if (site->last_entry && !qs_holds_entry(job, slot, site->last_entry))
                header->scratch->cache_is_replaced = true;
            else if (!header->scratch->kv_writer || writer == header->writer)
                header->scratch->kv_writer = writer;
            qs_fence();
        }
        writer = qs_from_leader(header->any_writer ? site->earlier_writer : QS_NO_SITE);
    }
}
