/* Computes the shape of the scales for each granularity. */
#include "core/call/granularity.h"

enum { SHARDS = 2 };

const char *const qs_layout_names[QS_LAYOUT_COUNT] = {
    "as-passed",
#define QS_LAYOUT(id, name, phrase) name,
#include "device/format/layouts.def"
};

static struct qs_shape blocks_of(struct qs_granularity granularity, struct qs_shape shape)
{
    uint64_t *last = &shape.extent[shape.rank - 1];
    *last = qs_divide_up(*last, granularity.columns);
    if (shape.rank > 1)
        last[-1] = qs_divide_up(last[-1], granularity.rows);
    return shape;
}

static struct qs_shape padded(enum qs_granularity_kind kind, struct qs_shape shape)
{
    uint64_t *matrix = &shape.extent[shape.rank - 2];
    int64_t rows = (int64_t)matrix[0], blocks = (int64_t)matrix[1];
    if (kind == QS_LAID_TRANSPOSED) {
        matrix[0] = blocks;
        matrix[1] = qs_round_up(rows, 4);
    } else if (kind != QS_LAID_LINEAR) {
        matrix[0] = qs_round_up(rows, kind == QS_LAID_128X4 ? 128 : 8);
        matrix[1] = qs_round_up(blocks, 4);
    }
    return shape;
}

struct qs_shape qs_granularity_shape(struct qs_granularity granularity,
                                     const struct qs_shape *basis)
{
    struct qs_shape shape = {.extent = {1}, .rank = 1};
    switch (granularity.kind) {
    case QS_PER_TENSOR:
        return shape;
    case QS_PER_ROW:
        if (basis->rank > 1) {
            shape = *basis;
            shape.rank--;
        }
        return shape;
    case QS_PER_EXPERT:
        return (struct qs_shape){.extent = {basis->extent[0]}, .rank = 1};
    case QS_PER_SHARD:
        return (struct qs_shape){.extent = {basis->extent[0], SHARDS}, .rank = 2};
    case QS_PER_BLOCK:
        return blocks_of(granularity, *basis);
    default:
        return padded((enum qs_granularity_kind)granularity.kind, *basis);
    }
}
