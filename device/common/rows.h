/* Which rows are live. An op may say so itself, through its masks and lengths; a KV write also
 * labels the batch, for the ops after it in the same pass. */
#pragma once

#include "device/common/publish.h"

/* For a KV write that is given each row's slot. */
QS_INLINE int64_t qs_given_slot(const struct qs_job *job, int64_t row)
{
    return qs_index(&job->header.rows.lists[0], row);
}

QS_INLINE int64_t qs_slot_of_row(const struct qs_job *job, int64_t row)
{
    const struct qs_indices *lists = job->header.rows.lists;
    int64_t entry = qs_given_slot(job, row);
    if (job->header.rows.source == QS_ROWS_SLOTS || entry < 0)
        return entry;
    int64_t position = qs_index(&lists[1], row), start = qs_index(&lists[3], entry);
    if (position < 0 || position > INT32_MAX || start < 0)
        return -1;
    uint32_t page_size = job->header.page_size;
    int64_t page = qs_index(&lists[2], start + (uint32_t)position / page_size);
    return page < 0 || page > INT32_MAX ? -1 : page * page_size + (uint32_t)position % page_size;
}

QS_INLINE enum qs_row_class qs_classify_slot(const struct qs_rows *rows, int64_t slot)
{
    if (slot < 0 || (rows->has_padding_slot && slot == rows->padding_slot))
        return QS_PADDING;
    return slot == 0 && rows->has_null_slot ? QS_NULL_SLOT : QS_COUNTED;
}

QS_INLINE int64_t qs_sequence_count(const struct qs_rows *rows)
{
    return (int64_t)rows->lists[1].count - (rows->source == QS_ROWS_INDPTR);
}

/* The last of some rising offsets that is at most `row`, or -1 if that is the very last. */
QS_INLINE int64_t qs_search_offsets(const struct qs_indices *offsets, int64_t row)
{
    int64_t low = 0, high = offsets->count - 1;
    if (row >= qs_index(offsets, high))
        return -1;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        *(qs_index(offsets, middle) <= row ? &low : &high) = middle;
    }
    return low;
}

/* The sequence that a row of queries belongs to, or -1. */
QS_INLINE int64_t qs_sequence_of_row(const struct qs_job *job, int64_t row)
{
    const struct qs_indices *offsets = &job->header.rows.lists[QS_QUERY_OFFSETS];
    int64_t sequences = qs_sequence_count(&job->header.rows);
    if (!offsets->count) {
        int64_t each = sequences > 0 ? (int64_t)job->header.row_count / sequences : 0;
        return each ? row / each : row;
    }
    return qs_search_offsets(offsets, row);
}

/* In tokens. */
QS_INLINE int64_t qs_sequence_length(const struct qs_job *job, int64_t sequence)
{
    const struct qs_indices *lists = job->header.rows.lists;
    if (job->header.rows.source == QS_ROWS_TABLE)
        return qs_index(&lists[1], sequence);
    int64_t start = qs_index(&lists[1], sequence);
    int64_t pages = start < 0 ? 0 : qs_index(&lists[1], sequence + 1) - start;
    return pages > 0 ? (pages - 1) * job->header.page_size + qs_index(&lists[2], sequence) : 0;
}

/* Negative if the table has no such page. */
QS_INLINE int64_t qs_page_of(const struct qs_job *job, int64_t sequence, int64_t number)
{
    const struct qs_indices *lists = job->header.rows.lists;
    int64_t page = job->header.rows.source == QS_ROWS_TABLE
                       ? qs_index_at(&lists[0], sequence, number)
                       : qs_index(&lists[0], qs_index(&lists[1], sequence) + number);
    return page <= INT32_MAX ? page : -1;
}

/* The expert whose range holds the row, or -1. */
QS_INLINE int64_t qs_range_of_row(const struct qs_indices *lists, int64_t row)
{
    for (uint32_t expert = 0; expert < lists[1].count; expert++) {
        int64_t start = qs_index(&lists[0], expert);
        if (start >= 0 && row >= start && row - start < qs_index(&lists[1], expert))
            return expert;
    }
    return -1;
}

/* The search takes a step for each row, which is too slow for every NaN in an engine. */
QS_INLINE bool qs_is_listed(const struct qs_indices *lists, int64_t row)
{
    uint32_t tile = qs_listed_tile(lists);
    int64_t end = qs_index(&lists[1], 0);
    QS_ROLLED
    for (uint32_t at = 0; at < end && at < lists[0].count; at++)
        if (qs_index(&lists[0], at) == row)
            return qs_index(&lists[2], at / tile) >= 0;
    return !lists[0].count;
}

/* Classes a row by the op's own masks and lengths. */
QS_COLD enum qs_row_class qs_classify_row(const struct qs_job *job, int64_t row)
{
    const struct qs_rows *rows = &job->header.rows;
    const struct qs_indices *lists = rows->lists;
    if (qs_writes_cache(rows))
        return qs_classify_slot(rows, qs_slot_of_row(job, row));

    bool live = true;
    if (qs_reads_cache(rows)) {
        int64_t sequence = qs_sequence_of_row(job, row);
        int64_t length = qs_sequence_length(job, sequence);
        live = sequence >= 0 && (!lists[1].count || length > 0);
        /* With no write to say so, a dummy sequence shows by ending in block 0. */
        if (live && job->header.labels_batch && job->header.caches)
            live = qs_page_of(job, sequence, (uint32_t)(length - 1) / job->header.page_size) > 0;
    } else if (!lists[0].count) {
        live = true;
    } else if (rows->source == QS_ROWS_GROUPS) {
        live = qs_index(&lists[0], row) >= 0;
    } else if (rows->source == QS_ROWS_COUNTS) {
        int64_t tokens = (int64_t)qs_divide_up(job->header.row_count, lists[0].count);
        live = row % tokens < qs_index(&lists[0], row / tokens);
    } else if (rows->source == QS_ROWS_BELOW) {
        live = row < qs_index(&lists[0], lists[0].count - 1);
    } else if (rows->source == QS_ROWS_RANGES) {
        live = qs_range_of_row(lists, row) >= 0;
    } else if (rows->source == QS_ROWS_LISTED) {
        /* In an engine these rows make only a suspect, whose one row is looked up then. */
        live = job->header.memory->has_labels || !qs_is_armed(job) || qs_is_listed(lists, row);
    }
    return live ? QS_COUNTED : QS_PADDING;
}

/* How many elements of the operand one row has if the operand has `rows` rows, else 0. */
QS_INLINE uint64_t qs_row_width(const struct qs_operand *operand, uint64_t rows)
{
    const struct qs_shape *shape = &operand->shape;
    if (shape->token_axis != QS_NO_AXIS)
        return shape->extent[shape->token_axis] == rows
                   ? qs_elements_from(shape, shape->token_axis + 1)
                   : 0;
    /* Only a scale can have one element per row and no axis for it. */
    int axes = shape->rank - !qs_is_scale((enum qs_role)operand->label.role);
    uint64_t leading = 1;
    for (int axis = 0; axis < axes; axis++) {
        leading *= shape->extent[axis];
        if (leading == rows)
            return qs_elements_from(shape, axis + 1);
    }
    return 0;
}

/* Ops between the pieces of a graph have the batch without the projections' padding. */
QS_INLINE uint32_t qs_batch_rows(const struct qs_job *job)
{
    const struct qs_batch *batch = &job->header.pass->batch;
    return batch->rows && job->header.row_count == batch->given_rows ? batch->given_rows
                                                                     : batch->rows;
}

/* Whether the last KV write would class the op's rows, though only the next weight will tell if the
 * op is in that write's pass. */
QS_INLINE bool qs_may_open_pass(const struct qs_job *job)
{
    const struct qs_batch *batch = &job->header.pass->batch;
    return job->header.may_open_pass && !QS_SHARED(qs_site(job)->runs) && batch->rows &&
           (!batch->live_rows || job->header.row_count == qs_batch_rows(job));
}

/* False for the ops between the start of a pass and its first KV write. */
QS_INLINE bool qs_batch_is_current(const struct qs_job *job)
{
    const struct qs_batch *batch = &job->header.pass->batch;
    uint32_t position = job->header.position;
    bool opens_pass = qs_opens_pass(job) || qs_may_open_pass(job);
    return batch->rows && !job->header.labels_batch && !opens_pass &&
           !(position && position <= batch->position);
}

QS_INLINE bool qs_keeps_batch_order(const struct qs_job *job)
{
    return job->header.rows.source == QS_ROWS_OF_BATCH || qs_reads_cache(&job->header.rows);
}

/* An op with no more rows than the batch has live ones, like a head, has been given a choice of
 * those. But sequence parallelism cuts a large batch into even slices, padding and all. */
QS_INLINE bool qs_rows_are_gathered(const struct qs_job *job)
{
    enum { SMALLEST_GEMM_SLICE = 32 };
    const struct qs_job_header *header = &job->header;
    const struct qs_batch *batch = &header->pass->batch;
    if (!qs_batch_is_current(job) || header->rows.source != QS_ROWS_OF_BATCH ||
        !header->row_count || header->row_count > batch->live_count)
        return false;
    uint32_t rows = (uint32_t)header->row_count;
    return !(batch->padding_is_nonfinite && batch->rows % rows == 0 &&
             rows >= (header->position ? (uint32_t)SMALLEST_GEMM_SLICE : 2));
}

/* Whether an operand's QS_COUNTED rows are known to be live. */
QS_COLD bool qs_is_certain(const struct qs_job *job, uint32_t index)
{
    const struct qs_operand *operand = &job->operands[index];
    const struct qs_batch *batch = &job->header.pass->batch;
    if (!job->header.memory->has_labels || job->header.labels_batch ||
        job->header.caches >> index & 1 || qs_elements_from(&operand->shape, 0) == 1)
        return true;
    if (!qs_batch_is_current(job) || !qs_keeps_batch_order(job))
        return false;
    /* A GEMM writes every row, so garbage in its output needs garbage in its input. */
    if (job->header.position && job->header.written >> index & 1 && qs_rows_are_gathered(job) &&
        !(qs_nonfinite_operands(job->header.scratch, QS_COUNTED) & job->header.read))
        return true;
    /* Attention is also called on the batch without its padding, or on its decode part alone. */
    return qs_row_width(operand, qs_batch_rows(job)) ||
           (qs_reads_cache(&job->header.rows) && job->header.row_count <= batch->live_rows);
}

/* Whether the op has processed those rows. A masked expert's may hold padding tokens, but are
 * written like any other. */
QS_INLINE bool qs_is_surely_written(const struct qs_job *job, uint32_t index)
{
    const struct qs_job_header *header = &job->header;
    return header->rows.source == QS_ROWS_COUNTS && header->rows.lists[0].count
               ? qs_row_width(&job->operands[index], header->row_count) != 0
               : qs_is_certain(job, index);
}

/* Classes the elements of one operand by their rows, and remembers the stretch that the last answer
 * holds for. */
struct qs_row_classifier {
    uint64_t own_width, batch_width; /* 0 where that source has nothing to say */
    uint64_t begin, end;
    enum qs_row_class row_class;
};

QS_INLINE struct qs_row_classifier qs_classifier_for(const struct qs_job *job, uint32_t index)
{
    const struct qs_batch *batch = &job->header.pass->batch;
    struct qs_row_classifier classifier = {0, 0, 0, UINT64_MAX, QS_COUNTED};
    if (job->header.constants >> index & 1)
        return classifier;
    if (qs_batch_is_current(job)) {
        if (!batch->live_rows) {
            classifier.row_class = QS_PADDING;
            return classifier;
        }
        if (qs_keeps_batch_order(job))
            classifier.batch_width = qs_row_width(&job->operands[index], qs_batch_rows(job));
    }
    if (job->header.rows.source != QS_ROWS_OF_BATCH)
        classifier.own_width = qs_row_width(&job->operands[index], job->header.row_count);
    if (classifier.own_width || classifier.batch_width)
        classifier.end = 0;
    return classifier;
}

QS_INLINE uint64_t qs_narrow_to_row(struct qs_row_classifier *classifier, uint64_t index,
                                    uint64_t width, uint64_t rows)
{
    uint64_t row = index / width;
    if (classifier->begin < row * width)
        classifier->begin = row * width;
    if (classifier->end > (row + 1) * width)
        classifier->end = (row + 1) * width;
    return row < rows ? row : row % rows;
}

QS_INLINE enum qs_row_class qs_classify_index(const struct qs_job *job,
                                              struct qs_row_classifier *classifier, uint64_t index)
{
    if (index >= classifier->begin && index < classifier->end)
        return classifier->row_class;
    const struct qs_pass *pass = job->header.pass;
    classifier->begin = 0;
    classifier->end = UINT64_MAX;
    classifier->row_class = QS_COUNTED;
    if (classifier->own_width)
        classifier->row_class =
            qs_classify_row(job, (int64_t)qs_narrow_to_row(classifier, index, classifier->own_width,
                                                           job->header.row_count));
    /* Another stream may have ended the pass since the classifier was made. */
    uint32_t rows = qs_batch_rows(job);
    if (classifier->batch_width && rows &&
        !pass->live[qs_narrow_to_row(classifier, index, classifier->batch_width, rows)])
        classifier->row_class = QS_PADDING;
    return classifier->row_class;
}
