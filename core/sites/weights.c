/* Puts weights in the order in which they run, and follows each thread along it. */
#include "core/sites/weights.h"

#include <search.h>

#include "core/sites/regions.h"

enum { ROOM_BETWEEN_WEIGHTS = 1 << 8, REMEMBERED = 8, LONGEST_BRANCH = 4 };

static void *tree;
static struct qs_weight *first, *last;

static _Thread_local struct {
    struct qs_weight *recent[REMEMBERED]; /* the last to run is first */
    struct qs_weight *furthest;           /* of this pass */
    const void *stream;                   /* that it ran on */
    int on_other_streams;                 /* weights since */
} pass;

static int compare(const void *left, const void *right)
{
    return memcmp(left, right, sizeof last->key);
}

/* One kernel takes a weight as [N, K] and another as [K, N], so the key has only its size. */
static struct qs_weight *find_or_add(const struct qs_primary_operands *primary, uint64_t device,
                                     uint32_t site, struct qs_weight *expected)
{
    const struct qs_view *view = &primary->weight->view;
    const struct qs_view *input = primary->input ? &primary->input->view : NULL;
    struct qs_weight wanted = {
        {(uintptr_t)view->data, qs_view_elements(view) * qs_element_bytes(view->format), device,
         (uintptr_t)qs_region_label()},
        .first_site = site,
        .may_be_loading = input && input->rank == 2 && input->shape[0] == input->shape[1]};
    struct qs_weight **known =
        expected && compare(&wanted, expected) == 0 ? &expected : tfind(&wanted, &tree, compare);
    if (known) {
        (*known)->may_be_loading = false;
        return *known;
    }
    struct qs_weight *weight = malloc(sizeof *weight);
    if (weight)
        *weight = wanted;
    if (weight && tsearch(weight, &tree, compare))
        return weight;
    free(weight);
    return NULL;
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
    *(last ? &last->next : &first) = weight;
    last = weight;
}

/* vLLM dequantizes MLA's up-projections as it loads them, by multiplying the identity. When the
 * second pass begins behind such weights, they lose their positions until a pass runs them. */
static void drop_loading_before(struct qs_weight *start)
{
    const struct qs_weight *at = first;
    while (at != start && at->may_be_loading)
        at = at->next;
    while (at == start && first != start) {
        struct qs_weight *dropped = first;
        first = dropped->next;
        dropped->position = 0;
        dropped->next = NULL;
    }
}

static bool is_recent(const struct qs_weight *weight)
{
    for (int i = 0; i < REMEMBERED; i++)
        if (pass.recent[i] == weight)
            return true;
    return false;
}

/* Whether the pass has only just jumped over the weight. */
static bool was_skipped(const struct qs_weight *weight)
{
    const struct qs_weight *at = weight;
    for (int i = 0; i < 2 * LONGEST_BRANCH && at && at != pass.furthest; i++)
        at = at->next;
    for (int i = 0; at == pass.furthest && i < REMEMBERED && pass.recent[i]; i++)
        if (pass.recent[i]->position && pass.recent[i]->position < weight->position)
            return true;
    return false;
}

static void remember(struct qs_weight *weight)
{
    for (int i = REMEMBERED - 1; i > 0; i--)
        pass.recent[i] = pass.recent[i - 1];
    pass.recent[0] = weight;
}

struct qs_weight_visit qs_weight_visit(const struct qs_call *call,
                                       const struct qs_primary_operands *primary, uint64_t device,
                                       uint32_t site, struct qs_weight *expected)
{
    struct qs_weight *weight = find_or_add(primary, device, site, expected);
    if (!weight)
        return (struct qs_weight_visit){0};
    struct qs_weight_visit visit = {weight, .is_placed_now = !weight->position};
    if (visit.is_placed_now)
        place(weight, pass.recent[0]);
    bool goes_back = pass.furthest && weight->position <= pass.furthest->position;
    if (pass.furthest && !is_recent(weight))
        visit.is_aside =
            goes_back ? was_skipped(weight)
                      : call->stream != pass.stream && pass.on_other_streams++ < LONGEST_BRANCH;
    if (!visit.is_aside) {
        if (goes_back) {
            pass.furthest->ends_pass = true;
            drop_loading_before(weight);
        }
        pass.furthest = weight;
        pass.stream = call->stream;
        pass.on_other_streams = 0;
    }
    remember(weight);
    visit.is_first = weight == first;
    return visit;
}

struct qs_weight *qs_last_weight(void)
{
    return pass.recent[0];
}

void qs_weights_resume_at(struct qs_weight *weight)
{
    if (!weight || !weight->position || is_recent(weight))
        return;
    pass.furthest = weight;
    remember(weight);
}

void qs_weights_forget(void)
{
    tree = first = last = NULL;
    memset(&pass, 0, sizeof pass);
}
