/* Growing arrays, and sorted orders. */
#pragma once

#include <stddef.h>

#define QS_LIST(type)                                                                              \
    struct {                                                                                       \
        type *at;                                                                                  \
        int count;                                                                                 \
    }

/* Room for one more item, in a list whose capacity is the next power of two. */
void *qs_grown(void *items, size_t count, size_t size);

#define QS_APPEND(list, item)                                                                      \
    ((list).at = qs_grown((list).at, (list).count, sizeof(__typeof__(*(list).at))),                \
     (list).at[(list).count++] = (item))

/* The ints below `count`, sorted as by qsort_r. The caller frees them. */
int *qs_sorted_numbers(size_t count, int (*compare)(const void *, const void *, void *),
                       const void *context);
