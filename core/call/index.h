/* Finds an element's coordinates from its place in row-major order. */
#pragma once

#include <stdint.h>

/* An empty axis gets the coordinate 0. */
static inline void qs_unflatten(const uint64_t *extents, int rank, uint64_t place, uint64_t *index)
{
    for (int axis = rank - 1; axis >= 0; axis--) {
        index[axis] = place % (extents[axis] ?: 1);
        place /= extents[axis] ?: 1;
    }
}
