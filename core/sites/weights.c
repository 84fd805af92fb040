/* Numbers weights in the order in which they run. */
#include "core/sites/weights.h"

#include <search.h>

#include "core/sites/regions.h"

enum { ROOM_BETWEEN_WEIGHTS = 1 << 8 };

static void *tree;
static struct qs_weight *last;

static int compare(const void *left, const void *right)
{
    return memcmp(left, right, sizeof last->key);
}

/* Some weights first run long after their neighbours: an engine profiles without attention, and
 * MLA multiplies by other weights in prefill than in decode. */
static void place(struct qs_weight *weight, struct qs_weight *previous)
{
    weight->is_inserted =
        previous && previous->next && previous->next->position - previous->position > 1;
    if (weight->is_inserted) {
        weight->position = (previous->position + previous->next->position) / 2;
        weight->next = previous->next;
        previous->next = weight;
        return;
    }
    weight->position = (last ? last->position : 0) + ROOM_BETWEEN_WEIGHTS;
    if (last)
        last->next = weight;
    last = weight;
}

/* One kernel takes a weight as [N, K] and another as [K, N], so the key has only its size. */
struct qs_weight *qs_weight_visit(const struct qs_view *view, uint64_t device, uint32_t site,
                                  struct qs_weight *previous)
{
    struct qs_weight wanted = {{(uintptr_t)view->data,
                                qs_view_elements(view) * qs_element_bytes(view->format), device,
                                (uintptr_t)qs_region_label()},
                               .first_site = site};
    struct qs_weight **known = tfind(&wanted, &tree, compare);
    if (known) {
        if (previous && (*known)->position <= previous->position)
            previous->ends_pass = true;
        return *known;
    }
    struct qs_weight *weight = malloc(sizeof *weight);
    if (weight)
        *weight = wanted;
    if (!weight || !tsearch(weight, &tree, compare)) {
        free(weight);
        return NULL;
    }
    place(weight, previous);
    return weight;
}

void qs_weights_forget(void)
{
    tree = last = NULL;
}
