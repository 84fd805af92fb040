/* Picks the pages of a KV cache that a dump keeps. The others hold other users' sequences. */
#include "device/common/cache.h"
#include "shim/dump/contents.h"

struct choice {
    struct qs_dump *dump;
    uint8_t *taken; /* a bit per page */
    int64_t pages_in_cache, most, count;
};

static void take(struct choice *choice, int64_t page)
{
    if (page < 0 || page >= choice->pages_in_cache || choice->taken[page / 8] >> page % 8 & 1)
        return;
    if (choice->count == choice->most) {
        choice->dump->is_partial = true;
        return;
    }
    choice->taken[page / 8] |= 1U << page % 8;
    choice->dump->pages[choice->count++] = page;
}

static void take_slot(struct choice *choice, int64_t slot)
{
    take(choice, slot < 0 ? -1 : slot / choice->dump->kept.page_size);
}

static void take_sequence(struct choice *choice, const struct qs_job *job, int64_t sequence)
{
    int64_t pages = qs_page_count(job, qs_sequence_length(job, sequence));
    for (int64_t number = 0; number < pages; number++)
        take(choice, qs_page_of(job, sequence, number));
}

/* Reads the op's index lists as the checks do, from their copies in the dump buffer. */
static void take_named(struct choice *choice)
{
    const struct qs_dump *dump = choice->dump;
    struct qs_job job = {.header = {.rows = dump->kept.call.traits.rows,
                                    .row_count = dump->kept.row_count,
                                    .page_size = dump->kept.page_size}};
    struct qs_rows *rows = &job.header.rows;
    for (int i = 0; i < QS_MAX_ROW_LISTS; i++) {
        rows->lists[i].data = dump->tensors[QS_DUMPED_LISTS + i].at;
        rows->lists[i].count *= rows->lists[i].data != NULL;
    }
    int64_t count = (int64_t)job.header.row_count;
    for (int64_t row = 0; qs_writes_cache(rows) && row < count; row++)
        take_slot(choice, qs_slot_of_row(&job, row));
    if (!qs_reads_cache(rows))
        return;

    const struct qs_element_location *element = &dump->error.element;
    uint64_t width = qs_row_width(&(struct qs_operand){.shape = element->shape}, count);
    if (width && !dump->error.is_cache)
        take_sequence(choice, &job,
                      qs_sequence_of_row(&job, (int64_t)(element->first / width) % count));
    take(choice, 0);
    for (int64_t sequence = 0; sequence < qs_sequence_count(rows); sequence++)
        take_sequence(choice, &job, sequence);
}

int64_t qs_choose_pages(struct qs_dump *dump, int64_t pages_in_cache, int64_t most)
{
    struct choice choice = {dump, calloc(pages_in_cache / 8 + 1, 1), pages_in_cache, most, 0};
    if (choice.taken) {
        take_slot(&choice, dump->error.slot);
        take_named(&choice);
    }
    dump->is_partial |= !choice.taken;
    free(choice.taken);
    return choice.count;
}
