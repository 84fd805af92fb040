/* Divides the dump buffer among a call's operands, and lists the copies that fill it. */
#include <stdio.h>

#include "shim/dump/contents.h"

/* The bytes that a copy may lose to matching its source's alignment. */
enum { SLACK = 2 * QS_CHUNK_BYTES };

static int64_t room(const struct qs_dump *dump)
{
    return QS_DUMP_BYTES - dump->used - SLACK;
}

static const uint8_t *add_copy(struct qs_dump *dump, const void *from, int64_t bytes)
{
    struct qs_dump_buffer *dump_buffer = dump->kept.dump_buffer;
    int64_t to = dump->used + (int64_t)(((uintptr_t)from - dump->used) % QS_CHUNK_BYTES);
    dump_buffer->copies[dump_buffer->copy_count++] =
        (struct qs_copy){from, (uint32_t)to, (uint32_t)bytes};
    dump->used = to + bytes;
    return dump_buffer->bytes + to;
}

static struct qs_file_tensor vector(const char *dtype, int64_t element_bytes, int64_t count,
                                    const void *at)
{
    return (struct qs_file_tensor){"", dtype, element_bytes,         1, {count},
                                   at, 1,     count * element_bytes, 0};
}

static void add_vector(struct qs_dump *dump, struct qs_file_tensor *tensor,
                       struct qs_file_tensor source, const char *stem, int number)
{
    if (source.part_bytes > room(dump) / 2) {
        dump->is_partial = true;
        return;
    }
    *tensor = source;
    tensor->at = add_copy(dump, source.at, source.part_bytes);
    snprintf(tensor->key, sizeof tensor->key, "%s.%d", stem, number);
}

static void add_lists(struct qs_dump *dump, const struct qs_rows *rows, int first, const char *stem)
{
    for (int i = 0; i < QS_MAX_ROW_LISTS; i++) {
        const struct qs_indices *list = &rows->lists[i];
        int64_t span = ((int64_t)list->count - 1) * list->stride + list->width;
        if (list->count)
            add_vector(dump, &dump->tensors[first + i],
                       vector(list->bytes == 4 ? "I32" : "I64", list->bytes, span, list->data),
                       stem, i);
    }
}

void qs_list_index_copies(struct qs_dump *dump)
{
    const struct qs_call *call = &dump->kept.call;
    dump->kept.dump_buffer->copy_count = 0;
    for (int i = 0; i < call->count; i++)
        if (call->operands[i].gate)
            dump->gates[i] = add_copy(dump, call->operands[i].gate, sizeof(float));
    add_lists(dump, &call->traits.rows, QS_DUMPED_LISTS, "rows");
    add_lists(dump, &call->traits.multiplication.rows, QS_DUMPED_PRODUCT_LISTS, "product_rows");
    for (int i = 0; i < call->traits.quantization_count; i++) {
        const struct qs_quantization *quantization = &call->traits.quantizations[i];
        if (quantization->global)
            add_vector(dump, &dump->tensors[QS_DUMPED_GLOBALS + i],
                       vector("F32", 4, quantization->global_count, quantization->global), "global",
                       i);
    }
}

static enum qs_omission omission_of(const struct qs_dump *dump, int index)
{
    const struct qs_call_operand *operand = &dump->kept.call.operands[index];
    bool after_op = dump->kept.dump_buffer->seen.after_op;
    float gate = 1;
    if (dump->gates[index])
        memcpy(&gate, dump->gates[index], sizeof gate);
    if (!operand->view.data || qs_view_elements(&operand->view) == 0 || gate == 0)
        return QS_UNUSED;
    if (operand->is_cache)
        return QS_KEPT;
    if (operand->written)
        return after_op ? QS_KEPT : QS_UNWRITTEN;
    return after_op && qs_is_overwritten(&dump->kept.call, &operand->view) ? QS_OVERWRITTEN
                                                                           : QS_KEPT;
}

static bool is_dense(const struct qs_view *view, const struct qs_window *window)
{
    bool dense = view->layout == QS_STRIDED;
    int64_t stride = 1;
    for (int axis = view->rank - 1; axis >= 0; stride *= window->shape[axis--])
        dense &= window->shape[axis] == 1 || view->stride[axis] == stride;
    return dense;
}

/* The tensor for an operand's window, with its own shape where a reader needs no strides. */
static struct qs_file_tensor *lay_out(struct qs_dump *dump, int index)
{
    const struct qs_call_operand *operand = &dump->kept.call.operands[index];
    const struct qs_window *window = &dump->operands[index].window;
    struct qs_file_tensor *tensor = &dump->tensors[index];
    struct qs_extent extent = qs_window_extent(&operand->view, window);
    int64_t bytes = qs_element_bytes(operand->view.format);
    *tensor =
        vector(qs_file_dtypes[operand->view.format], bytes, (extent.end - extent.begin) / bytes,
               (const uint8_t *)operand->view.data + extent.begin);
    if (is_dense(&operand->view, window)) {
        tensor->rank = operand->view.rank;
        memcpy(tensor->shape, window->shape, sizeof tensor->shape);
    } else if (operand->is_cache) {
        tensor->rank = 2;
        tensor->shape[1] = tensor->shape[0];
    }
    int length = snprintf(tensor->key, sizeof tensor->key, "%s.%.128s",
                          qs_role_names[operand->role], operand->name);
    for (int other = 0; other < QS_MAX_OPERANDS; other++)
        if (other != index && strcmp(dump->tensors[other].key, tensor->key) == 0)
            snprintf(tensor->key + length, sizeof tensor->key - length, ".%d", index);
    return tensor;
}

static int64_t whole_bytes(const struct qs_dump *dump, uint32_t index)
{
    struct qs_extent extent = qs_view_extent(&dump->kept.call.operands[index].view);
    return extent.end - extent.begin;
}

/* The smallest operand goes first, and leaves what it does not need to the rest. */
static void add_windows(struct qs_dump *dump, uint32_t operands, int64_t held_back)
{
    for (uint32_t next; operands; operands &= ~(1U << next)) {
        next = __builtin_ctz(operands);
        QS_FOR_OPERANDS (i, operands)
            next = whole_bytes(dump, i) < whole_bytes(dump, next) ? i : next;
        int64_t share = (room(dump) - held_back) / __builtin_popcount(operands);
        struct qs_saved_operand *operand = &dump->operands[next];
        operand->is_cut = whole_bytes(dump, next) > share;
        dump->is_partial |= operand->is_cut;
        if (!qs_choose_window(&dump->kept.call.operands[next].view, &dump->error.element, share,
                              &operand->window)) {
            operand->omission = QS_TOO_LARGE;
            continue;
        }
        struct qs_file_tensor *tensor = lay_out(dump, (int)next);
        tensor->at = add_copy(dump, tensor->at, tensor->part_bytes);
    }
}

/* A call's caches share their page numbers. */
static void add_pages(struct qs_dump *dump, uint32_t caches, int64_t bytes)
{
    int64_t pages_in_cache = INT32_MAX, page_bytes = 0;
    QS_FOR_OPERANDS (i, caches) {
        struct qs_window *window = &dump->operands[i].window;
        *window = qs_window_of_all(&dump->kept.call.operands[i].view);
        pages_in_cache = window->shape[0] < pages_in_cache ? window->shape[0] : pages_in_cache;
        window->shape[0] = 1;
        struct qs_file_tensor *tensor = lay_out(dump, (int)i);
        tensor->step = qs_round_up(tensor->part_bytes, QS_CHUNK_BYTES);
        page_bytes += tensor->step;
    }
    int64_t most = (QS_MAX_COPIES - QS_MAX_OPERANDS) / __builtin_popcount(caches);
    most = bytes / page_bytes < most ? bytes / page_bytes : most;
    int64_t count = qs_choose_pages(dump, pages_in_cache, most);
    dump->tensors[QS_DUMPED_PAGES] = vector("I64", 8, count, dump->pages);
    strcpy(dump->tensors[QS_DUMPED_PAGES].key, "pages");

    struct qs_dump_buffer *dump_buffer = dump->kept.dump_buffer;
    QS_FOR_OPERANDS (i, caches) {
        struct qs_file_tensor *tensor = &dump->tensors[i];
        int64_t stride = dump->kept.call.operands[i].view.stride[0] * tensor->element_bytes;
        int64_t to = qs_round_up(dump->used, QS_CHUNK_BYTES);
        for (int64_t page = 0; page < count; page++)
            dump_buffer->copies[dump_buffer->copy_count++] = (struct qs_copy){
                tensor->at + dump->pages[page] * stride, (uint32_t)(to + page * tensor->step),
                (uint32_t)tensor->part_bytes};
        tensor->at = dump_buffer->bytes + to;
        tensor->shape[0] = tensor->parts = count;
        dump->used = to + count * tensor->step;
    }
}

void qs_list_operand_copies(struct qs_dump *dump)
{
    const struct qs_call *call = &dump->kept.call;
    struct qs_dump_buffer *dump_buffer = dump->kept.dump_buffer;
    dump_buffer->copy_count = 0;
    if (dump_buffer->seen.batch_rows) {
        dump->tensors[QS_DUMPED_LIVE] =
            vector("BOOL", 1, dump_buffer->seen.batch_rows, dump_buffer->live);
        strcpy(dump->tensors[QS_DUMPED_LIVE].key, "live");
    }
    uint32_t scales = 0, caches = 0, data = 0;
    int64_t wanted = 0; /* by the data */
    for (int i = 0; i < call->count; i++) {
        dump->operands[i].omission = omission_of(dump, i);
        if (dump->operands[i].omission != QS_KEPT)
            continue;
        const struct qs_call_operand *operand = &call->operands[i];
        *(operand->is_cache ? &caches : qs_is_scale(operand->role) ? &scales : &data) |= 1U << i;
        wanted += data >> i & 1 ? whole_bytes(dump, i) + SLACK : 0;
    }
    add_windows(dump, scales, caches || wanted > room(dump) / 4 ? room(dump) / 4 : wanted);
    if (caches)
        add_pages(dump, caches,
                  room(dump) - (wanted < room(dump) / 2 ? wanted : room(dump) / 2) -
                      QS_MAX_OPERANDS * SLACK);
    add_windows(dump, data, 0);
}
