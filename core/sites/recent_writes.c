/* A ring of each thread's last launches, with the addresses that they may have written. */
#include "core/sites/recent_writes.h"

enum { REMEMBERED = 16 };

static _Thread_local struct {
    struct write {
        const char *name;
        int count;
        uintptr_t addresses[QS_MAX_WRITTEN_BUFFERS];
    } writes[REMEMBERED];
    uint64_t count;
} recent;

void qs_note_write(const char *name, const uintptr_t *addresses, int count)
{
    struct write *write = &recent.writes[recent.count++ % REMEMBERED];
    write->name = name;
    write->count = count < QS_MAX_WRITTEN_BUFFERS ? count : QS_MAX_WRITTEN_BUFFERS;
    memcpy(write->addresses, addresses, write->count * sizeof *addresses);
}

void qs_note_outputs(const struct qs_call *call)
{
    uintptr_t addresses[QS_MAX_OPERANDS];
    int count = 0;
    for (int i = 0; i < call->count; i++)
        if (call->operands[i].written)
            addresses[count++] = (uintptr_t)call->operands[i].view.data;
    qs_note_write(call->op->name, addresses, count);
}

void qs_forget_writes(void)
{
    recent.count = 0;
}

/* A view may be some columns of a wider buffer, like K in a fused QKV, whose writer was given the
 * start of the row. */
const char *qs_writer_of(const struct qs_view *view)
{
    int64_t bytes = qs_element_bytes(view->format);
    int64_t columns_left_out = view->layout == QS_STRIDED && view->rank > 1
                                   ? view->stride[0] - qs_view_elements(view) / view->shape[0]
                                   : 0;
    struct qs_extent extent = qs_view_extent(view);
    extent.begin -= columns_left_out > 0 ? columns_left_out * bytes : 0;
    uintptr_t begin = (uintptr_t)view->data + extent.begin, size = extent.end - extent.begin;
    for (uint64_t age = 1; age <= recent.count && age <= REMEMBERED; age++) {
        const struct write *write = &recent.writes[(recent.count - age) % REMEMBERED];
        for (int i = 0; i < write->count; i++)
            if (write->addresses[i] - begin < size)
                return write->name;
    }
    return NULL;
}
