/* Tracks the writers of each cache's buffer, and the kernels that copy entries out of it. */
#include "core/sites/caches.h"

#include "base/handle_map.h"
#include "core/sites/locations.h"

/* A quantizer and a GEMM. */
enum { MAX_AFTER_GATHER = 2 };

/* The KV writes to one buffer, which the layers of a hybrid model share. */
struct writer {
    enum qs_format format;
    uint32_t site;       /* that ran last */
    uint32_t newest;     /* the head of the list of writers */
    bool is_read;        /* by attention, since it ran */
    uint32_t read_after; /* the last weight before that attention */
};

static struct qs_handle_map writers; /* by the buffer's address */

static _Thread_local struct {
    /* The writer of a cache that an unchecked kernel has been given, and the sites since. */
    uint32_t gathered_writer;
    int after_gather_count;
    struct qs_known_site *after_gather[MAX_AFTER_GATHER];
} place;

/* The writer of any of the call's caches that used the same element width, or null. */
static struct writer *writers_of(const struct qs_call *call, bool written)
{
    for (int i = 0; i < call->count; i++) {
        const struct qs_call_operand *cache = &call->operands[i];
        if (!cache->is_cache || cache->written != written)
            continue;
        struct writer *known = qs_handle_get(&writers, cache->view.data);
        if (known && qs_formats[known->format].bits == qs_formats[cache->view.format].bits)
            return known;
    }
    return NULL;
}

static void note_write(const struct qs_view *cache, uint32_t site)
{
    struct writer *known = qs_handle_get(&writers, cache->data);
    struct writer *writer = known ? known : calloc(1, sizeof *writer);
    if (!writer)
        return;
    writer->format = cache->format;
    QS_SHARED(writer->site) = site;
    writer->newest = qs_most(site, writer->newest);
    writer->is_read = false;
    qs_handle_set(&writers, cache->data, writer);
}

uint32_t qs_cache_newest_writer(const struct qs_call *call)
{
    const struct writer *writer = writers_of(call, true);
    return writer ? writer->newest : QS_NO_SITE;
}

void qs_cache_note_writes(const struct qs_call *call, uint32_t site)
{
    for (int i = 0; i < call->count; i++)
        if (call->operands[i].is_cache && call->operands[i].written)
            note_write(&call->operands[i].view, site);
}

/* If the last KV write was read already, this attention has no write of its own. It either reads
 * another layer's entries, and then a further weight has run since, or is its layer's second call.
 */
void qs_cache_note_read(const struct qs_call *call, uint32_t weight_site, struct qs_site_key *key,
                        struct qs_job_header *header)
{
    struct writer *writer = writers_of(call, false);
    if (!writer)
        return;
    key->step = header->writer = writer->site;
    if (writer->is_read)
        header->any_writer = writer->newest;
    else
        writer->read_after = weight_site;
    if (weight_site != writer->read_after)
        key->previous_site = weight_site;
    writer->is_read = true;
}

void qs_cache_note_address(const void *address)
{
    struct writer *writer = qs_handle_get(&writers, address);
    if (writer) {
        place.gathered_writer = QS_SHARED(writer->site);
        place.after_gather_count = 0;
    }
}

/* MLA's prefill copies a cached prefix out, projects it and attends to the result. NaN that arrives
 * at that projection is therefore the cache's. */
void qs_follow_gather(const struct qs_call *call, struct qs_known_site *entry, bool has_cache)
{
    if (!place.gathered_writer)
        return;
    bool attends = call->op->kind == QS_OP_ATTENTION;
    if (!attends && !has_cache && entry && place.after_gather_count < MAX_AFTER_GATHER) {
        place.after_gather[place.after_gather_count++] = entry;
        return;
    }
    for (int i = 0; attends && !has_cache && i < place.after_gather_count; i++) {
        place.after_gather[i]->gathers_from = place.gathered_writer;
        qs_location_note_gather(place.after_gather[i]->id, place.gathered_writer);
    }
    place.gathered_writer = QS_NO_SITE;
}

void qs_caches_forget(void)
{
    memset(&writers, 0, sizeof writers);
    memset(&place, 0, sizeof place);
}
