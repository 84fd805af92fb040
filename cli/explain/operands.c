/* Puts a dump's operands back in memory. */
#include <sys/mman.h>

#include "cli/explain/fields.h"
#include "cli/explain/saved.h"
#include "cli/util/terminal.h"

static void read_description(const json_t *from, struct qs_call_operand *operand)
{
    struct qs_view *view = &operand->view;
    size_t rank = json_array_size(qs_field(from, "shape", JSON_ARRAY));
    if (rank < 1 || rank > QS_MAX_RANK)
        qs_bad_field("shape");
    view->rank = (int)rank;
    qs_read_fields(from, qs_operand_fields, operand, NULL, view);
    double elements = 1, span = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        elements *= (double)(view->shape[axis] ? view->shape[axis] : 1);
        span += (double)(view->shape[axis] - 1) * (double)llabs(view->stride[axis]);
    }
    if (elements > (double)QS_MAX_EXTENT || span > (double)QS_MAX_EXTENT ||
        (view->layout != QS_STRIDED && rank < 2))
        qs_bad_field("shape");
}

static void read_window(const json_t *from, const struct qs_view *view, struct qs_saved_operand *to)
{
    to->window = qs_window_of_all(view);
    to->is_cut = json_object_get(from, "window_shape") != NULL;
    if (!to->is_cut)
        return;
    qs_read_fields(from, qs_window_fields, &to->window, NULL, view);
    for (int axis = 0; axis < view->rank; axis++)
        if (to->window.start[axis] + to->window.shape[axis] > view->shape[axis])
            qs_bad_field("window_shape");
}

/* Pages that are never written take no memory. */
static void map_zeros(const struct qs_saved *saved, struct qs_view *view)
{
    struct qs_extent extent = qs_view_extent(view);
    uint8_t *zeros = mmap(NULL, extent.end - extent.begin, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (zeros == MAP_FAILED)
        qs_refuse("cannot map the operands of %s: %m", saved->path);
    view->data = zeros - extent.begin;
}

/* The window is the `part`th of `parts` that the tensor holds. */
static void fill(const struct qs_saved *saved, const struct qs_view *view,
                 const struct qs_window *window, const struct qs_stored *tensor, int64_t part,
                 int64_t parts)
{
    struct qs_extent all = qs_view_extent(view), extent = qs_window_extent(view, window);
    uint64_t bytes = extent.end - extent.begin;
    if (extent.begin < all.begin || extent.end > all.end || tensor->bytes % parts ||
        tensor->bytes / parts != bytes)
        qs_bad_field("shape");
    qs_read_bytes(saved, tensor, part * bytes, (uint8_t *)view->data + extent.begin, bytes);
}

static void fill_pages(const struct qs_saved *saved, const struct qs_call_operand *cache,
                       const struct qs_stored *tensor)
{
    if (!cache->has_token_axis || cache->view.layout != QS_STRIDED || !saved->pages)
        qs_bad_field("cache");
    struct qs_window page = qs_window_of_all(&cache->view);
    page.shape[0] = 1;
    for (int64_t i = 0; i < saved->page_count; i++) {
        page.start[0] = saved->pages[i];
        if (page.start[0] < 0 || page.start[0] >= cache->view.shape[0])
            qs_bad_field("pages");
        fill(saved, &cache->view, &page, tensor, i, saved->page_count);
    }
}

static void read_use(const struct qs_saved *saved, const json_t *from, struct qs_scale_use *use)
{
    qs_read_fields(from, qs_scale_use_fields, use, &saved->call, NULL);
    struct qs_granularity block = use->granularity;
    if (block.kind >= QS_PER_BLOCK && !(block.rows && block.columns))
        qs_bad_field(block.rows ? "columns" : "rows");
}

static void read_operand(struct qs_saved *saved, const json_t *from, int index)
{
    struct qs_call_operand *operand = &saved->call.operands[index];
    struct qs_saved_operand *kept = &saved->operands[index];
    read_description(from, operand);
    qs_read_fields(from, qs_omission_fields, kept, NULL, NULL);
    if (kept->omission)
        return;
    if (qs_view_elements(&operand->view) == 0)
        qs_bad_field("shape");
    qs_read_fields(from, qs_token_axis_fields, operand, NULL, &operand->view);
    if (json_object_get(from, "use"))
        read_use(saved, qs_field(from, "use", JSON_OBJECT), &operand->use);
    operand->use.reach = qs_view_reach(&operand->view);
    read_window(from, &operand->view, kept);
    map_zeros(saved, &operand->view);
    if (operand->is_cache)
        fill_pages(saved, operand, qs_saved_tensor(saved, from));
    else
        fill(saved, &operand->view, &kept->window, qs_saved_tensor(saved, from), 0, 1);
}

void qs_read_operands(struct qs_saved *saved)
{
    const struct qs_stored *pages = qs_safetensors_find(&saved->file, "pages");
    if (pages) {
        saved->pages = qs_read_tensor(saved, pages);
        saved->page_count = (int64_t)(pages->bytes / sizeof *saved->pages);
    }
    const json_t *operands = qs_field(saved->description, "operands", JSON_ARRAY);
    if (json_array_size(operands) < 1 || json_array_size(operands) > QS_MAX_OPERANDS)
        qs_bad_field("operands");
    saved->call.count = (int)json_array_size(operands);
    for (int i = 0; i < saved->call.count; i++)
        read_operand(saved, json_array_get(operands, i), i);
}

bool qs_is_saved(const struct qs_saved *saved, int operand, const int64_t *index)
{
    const struct qs_call_operand *whole = &saved->call.operands[operand];
    const struct qs_window *window = &saved->operands[operand].window;
    bool is_saved = !whole->is_cache;
    for (int64_t i = 0; i < saved->page_count; i++)
        is_saved |= saved->pages[i] == index[0];
    for (int axis = 0; axis < whole->view.rank; axis++)
        is_saved &= index[axis] >= window->start[axis] &&
                    index[axis] < window->start[axis] + window->shape[axis];
    return is_saved;
}
