/* Grows arrays, and sorts the numbers of items that must stay in place. */
#include "cli/util/lists.h"

#include "cli/util/terminal.h"

void *qs_grown(void *items, size_t count, size_t size)
{
    if (count & (count - 1))
        return items;
    return qs_need(reallocarray(items, count ? 2 * count : 1, size));
}

int *qs_sorted_numbers(size_t count, int (*compare)(const void *, const void *, void *),
                       const void *context)
{
    int *numbers = qs_need(calloc(count + 1, sizeof *numbers));
    for (size_t i = 0; i < count; i++)
        numbers[i] = (int)i;
    qsort_r(numbers, count, sizeof *numbers, compare, (void *)context);
    return numbers;
}
