/* Reading block scales in each known layout, to name the one that their data fits. */
#pragma once

#include "device/common/blocks.h"

/* One matrix of scales, of which `reach` bytes may be read. */
struct qs_scale_buffer {
    const struct qs_grid *scales;
    uint32_t rows, blocks, reach;
};

QS_INLINE struct qs_grid qs_laid_out(struct qs_scale_buffer buffer, enum qs_scale_layout fit)
{
    struct qs_grid grid = *buffer.scales;
    uint32_t bytes = grid.bits / 8U, tile_rows = fit == QS_LAYOUT_128X4 ? 128 : 8;
    grid.group_rows = buffer.rows;
    grid.layout = QS_STRIDED;
    grid.row_stride = fit == QS_LAYOUT_LINEAR ? buffer.blocks * bytes : bytes;
    grid.column_stride = fit == QS_LAYOUT_TRANSPOSED ? (buffer.rows + 3) / 4 * 4 * bytes : bytes;
    grid.quad_stride = 4 * grid.column_stride;
    if (fit >= QS_LAYOUT_128X4) {
        grid.layout = fit == QS_LAYOUT_128X4 ? QS_SWIZZLED_128X4 : QS_SWIZZLED_8X4;
        grid.quad_stride *= tile_rows;
        grid.row_stride = (buffer.blocks + 3) / 4 * grid.quad_stride;
    }
    return grid;
}

/* False if the scale would lie past the buffer's end. */
QS_COLD bool qs_scale_if_laid_out(struct qs_scale_buffer buffer, enum qs_scale_layout fit,
                                  struct qs_block block, uint32_t *code)
{
    struct qs_grid grid = qs_laid_out(buffer, fit);
    const uint8_t *at = qs_scale_address(&grid, block);
    if (!at || at + grid.bits / 8 > grid.base + buffer.reach)
        return false;
    *code = qs_grid_code(&grid, at);
    return true;
}
