/* A check's part in a dump: see desk.h. It is reached only after an error, and only if
 * QUANTSAN_DUMP is set. */
#pragma once

#include "device/common/rows.h"
#include "device/protocol/dump_buffer.h"

/* A chunk that is stored at once. */
struct __attribute__((aligned(QS_CHUNK_BYTES))) qs_aligned_chunk {
    struct qs_chunk chunk;
};

QS_INLINE void qs_copy_bytes(uint8_t *to, const uint8_t *from, uint32_t bytes)
{
    QS_FOR_LANES (lane) {
        QS_ROLLED
        for (uint32_t i = lane; i < bytes; i += QS_LANES)
            to[i] = QS_SHARED(from[i]);
    }
}

QS_INLINE void qs_copy_chunks(uint8_t *to, const uint8_t *from, uint32_t chunks)
{
    QS_ROLLED
    for (uint32_t tile = 0; tile < chunks; tile += QS_TILE_CHUNKS) {
        QS_FOR_LANES (lane) {
            struct qs_aligned_chunk loaded[QS_LOADS_PER_LANE] = {{{{0}}}};
            QS_UNROLL
            for (uint32_t i = 0; i < QS_LOADS_PER_LANE; i++)
                if (tile + i * QS_LANES + lane < chunks)
                    loaded[i].chunk =
                        qs_load_chunk(from + (tile + i * QS_LANES + lane) * QS_CHUNK_BYTES);
            QS_UNROLL
            for (uint32_t i = 0; i < QS_LOADS_PER_LANE; i++)
                if (tile + i * QS_LANES + lane < chunks)
                    ((struct qs_aligned_chunk *)to)[tile + i * QS_LANES + lane] = loaded[i];
        }
    }
}

/* No byte outside the source is loaded. */
QS_INLINE void qs_make_copy(uint8_t *to, const uint8_t *from, uint32_t bytes)
{
    uint32_t head = (uint32_t)(0 - (uintptr_t)from) % QS_CHUNK_BYTES;
    if (head > bytes || ((uintptr_t)to - (uintptr_t)from) % QS_CHUNK_BYTES)
        head = bytes;
    uint32_t chunks = (bytes - head) / QS_CHUNK_BYTES, tail = head + chunks * QS_CHUNK_BYTES;
    qs_copy_bytes(to, from, head);
    qs_copy_chunks(to + head, from + head, chunks);
    qs_copy_bytes(to + tail, from + tail, bytes - tail);
}

QS_INLINE void qs_note_circumstances(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    struct qs_circumstances *seen = &header->desk->seen;
    uint32_t rows = qs_from_leader(qs_batch_is_current(job) ? header->memory->batch.rows : 0);
    qs_copy_bytes((uint8_t *)header->desk->live, (const uint8_t *)header->memory->live, rows);
    if (!qs_leads_block())
        return;
    seen->batch_rows = rows;
    seen->has_kv_scales = header->kv.checked;
    seen->after_op = header->follows_op || (header->closers && !header->judged_early);
    QS_ROLLED
    for (int i = 0; header->kv.checked && i < (QS_SIDE_COUNT + 1) * QS_HEADS_COMPARED; i++) {
        int side = i / QS_HEADS_COMPARED, head = i % QS_HEADS_COMPARED;
        const struct qs_factor *factor =
            side < QS_SIDE_COUNT ? &header->kv.sides[side] : &header->kv.query;
        seen->kv_kinds[side] = factor->kind;
        seen->kv_used[side][head] = factor->kind ? qs_factor_value(factor, head) : 0;
        if (side < QS_Q_SIDE)
            seen->kv_written[side][head] =
                header->memory->sites[header->kv.writes ? header->site : header->writer]
                    .kv_scales[side][head];
    }
}

/* The number of the order to fill, or 0. A repeat has published nothing, so it does not wait. */
QS_INLINE uint32_t qs_await_order(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    struct qs_desk *desk = header->desk;
    uint32_t published = QS_SHARED(header->memory->published);
    for (uint64_t start = qs_nanoseconds(); qs_nanoseconds() - start < QS_DUMP_PATIENCE_NS;
         qs_pause()) {
        uint32_t state = QS_SHARED(desk->state);
        qs_fence_to_host();
        if (state == QS_DESK_OPEN
                ? (int32_t)(published - QS_SHARED(header->mailbox->taken)) <= 0
                : state != QS_DESK_COPYING || QS_SHARED(desk->call) != header->call)
            return 0;
        uint32_t order = QS_SHARED(desk->ordered);
        if (state == QS_DESK_COPYING && order != QS_SHARED(desk->filled)) {
            qs_fence_to_host();
            return order;
        }
    }
    return 0;
}

QS_INLINE void qs_await_file(struct qs_desk *desk)
{
    for (uint64_t start = qs_nanoseconds(); qs_nanoseconds() - start < QS_DUMP_WRITING_NS;
         qs_pause()) {
        uint32_t state = QS_SHARED(desk->state);
        if (state == QS_DESK_OPEN || state == QS_DESK_CLOSED)
            return;
    }
}

/* Run by one whole block. */
QS_COLD void qs_serve_dump(const struct qs_job *job)
{
    struct qs_desk *desk = job->header.desk;
    for (;;) {
        uint32_t order = qs_from_leader(qs_leads_block() ? qs_await_order(job) : 0);
        if (!order)
            break;
        if (order == 1)
            qs_note_circumstances(job);
        QS_ROLLED
        for (uint32_t i = 0, count = QS_SHARED(desk->copy_count); i < count; i++)
            qs_make_copy(desk->bytes + QS_SHARED(desk->copies[i].to),
                         QS_SHARED(desk->copies[i].from), QS_SHARED(desk->copies[i].bytes));
        qs_fence_to_host();
        qs_any_in_block(false);
        if (qs_leads_block()) {
            qs_fence_to_host();
            QS_SHARED(desk->filled) = order;
        }
    }
    if (job->header.traps && qs_leads_block())
        qs_await_file(desk);
}
