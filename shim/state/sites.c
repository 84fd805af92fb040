/* A site is an op plus the address and shape of its anchor: its cache or its weight. An op with
 * neither is counted from the last anchored site on its thread. Row counts are left out, so all
 * batch sizes share a site. */
#include "state/sites.h"

#include <search.h>

#include "process.h"
#include "state/locations.h"
#include "state/regions.h"

/* Ops with no anchor past this many in a row share their sites, or a loop of them would never end.
 */
enum { MAX_STEPS = 8 };

/* All 64-bit, so that it has no padding to compare. */
struct key {
    uint64_t op, device, anchor, previous_site, step, region;
    int64_t shape[QS_MAX_RANK];
};

struct known_site {
    struct key key;
    uint32_t id;
    bool opens_pass;
    struct known_site *before; /* what ran just before its first run */
    uint64_t calls;
};

/* The KV write that last ran on a cache. */
struct writer {
    const void *cache;
    enum qs_format format;
    uint32_t site;
};

static void *tree, *writers;
static uint32_t site_count;
static const struct qs_op *site_ops[QS_MAX_SITES];

/* Where this thread is in the model. */
static _Thread_local struct {
    uint32_t anchored_site, steps;
    struct known_site *last;
    uint32_t new_in_a_row; /* sites with no anchor, up to and including `last` */
} place;

static int compare(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct key));
}

static struct key key_of(const struct qs_call *call, const struct qs_view *anchor)
{
    struct key key = {.op = (uintptr_t)call->op,
                      .device = call->on_gpu ? call->device + 2 : 0,
                      .region = (uintptr_t)qs_region_label()};
    if (anchor) {
        key.anchor = (uintptr_t)anchor->data;
        memcpy(key.shape, anchor->shape, anchor->rank * sizeof *anchor->shape);
    } else {
        const struct qs_view *first = &call->operands[0].view;
        key.previous_site = place.anchored_site;
        key.step = place.anchored_site ? place.steps : 0;
        key.shape[0] = first->rank > 1 ? first->shape[first->rank - 1] : 0;
    }
    return key;
}

static struct known_site *add(const struct qs_call *call, const struct key *key)
{
    struct known_site *entry = site_count + 1 < QS_MAX_SITES ? malloc(sizeof *entry) : NULL;
    if (!entry)
        return NULL;
    *entry = (struct known_site){*key, site_count + 1, !key->anchor && !key->previous_site,
                                 place.last, 0};
    if (!tsearch(entry, &tree, compare)) {
        free(entry);
        return NULL;
    }
    site_ops[++site_count] = call->op;
    return entry;
}

/* On a model's second pass, the ops in front of its first weight are counted from its last weight,
 * and look new. Reaching that first weight again shows which sites they were. */
static void rejoin_first_pass(const struct known_site *anchored, struct qs_site *site)
{
    const struct known_site *then = anchored->before;
    struct known_site *now = place.last;
    for (uint32_t left = place.new_in_a_row; left && then; left--) {
        if (!then->opens_pass || then->key.op != now->key.op ||
            then->key.shape[0] != now->key.shape[0])
            return;
        /* Another thread may have taken numbers in between. */
        if (!site->rejoined_count || now->id + 1 == site->rejoined_site) {
            site->rejoined_site = now->id;
            site->rejoined_count++;
        }
        qs_location_copy(now->id, then->id);
        now->id = then->id;
        now->opens_pass = true;
        now = now->before;
        then = then->before;
    }
}

static int compare_caches(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(void *));
}

/* The latest write to any of the call's caches, if its elements were as wide. */
static uint32_t writer_of(const struct qs_call *call)
{
    for (int i = 0; i < call->count; i++) {
        const struct qs_call_operand *cache = &call->operands[i];
        struct writer **known = cache->is_cache && !cache->written
                                    ? tfind(&cache->view.data, &writers, compare_caches)
                                    : NULL;
        if (known && qs_formats[(*known)->format].bits == qs_formats[cache->view.format].bits)
            return (*known)->site;
    }
    return QS_NO_SITE;
}

static void note_write(const struct qs_view *cache, uint32_t site)
{
    struct writer **known = tfind(&cache->data, &writers, compare_caches);
    struct writer *writer = known ? *known : malloc(sizeof *writer);
    if (!writer)
        return;
    *writer = (struct writer){cache->data, cache->format, site};
    if (!known && !tsearch(writer, &writers, compare_caches))
        free(writer);
}

struct qs_site qs_site_of(const struct qs_call *call, const struct qs_landmarks *marks)
{
    const struct qs_call_operand *anchor = marks->cache ? marks->cache : marks->weight;
    struct key key = key_of(call, anchor ? &anchor->view : NULL);
    pthread_mutex_lock(&qs_tables_lock);
    uint32_t writer = writer_of(call);
    /* The layers of a hybrid model share buffers, but each has a scale tensor of its own. */
    if (marks->cache)
        key.step =
            marks->cache->written ? (uintptr_t)call->traits.kv.sides[QS_K_SIDE].tensors[0] : writer;
    struct known_site **known = tfind(&key, &tree, compare);
    struct known_site *entry = known ? *known : add(call, &key);
    struct qs_site site = {.id = entry ? entry->id : QS_NO_SITE,
                           .calls = entry ? ++entry->calls : 0,
                           .writer = writer,
                           .is_new = !known,
                           .opens_pass = entry && entry->opens_pass};
    if (known && anchor)
        rejoin_first_pass(entry, &site);
    for (int i = 0; entry && i < call->count; i++)
        if (call->operands[i].is_cache && call->operands[i].written)
            note_write(&call->operands[i].view, site.id);
    pthread_mutex_unlock(&qs_tables_lock);
    if (entry)
        qs_location_visit(site.id, site.is_new, call, marks);

    /* An engine's first pass writes no cache, so only the order of weights is the model's. */
    site.position = marks->weight && !marks->cache ? site.id : 0;
    place.last = entry;
    place.new_in_a_row = entry && !known && !anchor ? place.new_in_a_row + 1 : 0;
    if (anchor) {
        place.anchored_site = site.id;
        place.steps = 0;
    } else if (place.steps < MAX_STEPS) {
        place.steps++;
    }
    return site;
}

const struct qs_op *qs_site_op(uint32_t id)
{
    return site_ops[id];
}

void qs_sites_forget(void)
{
    tree = writers = NULL;
    site_count = 0;
    qs_locations_forget();
    memset(&place, 0, sizeof place);
}
