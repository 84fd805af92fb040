/* Finds a call's site. A site is an op plus the address and shape of its anchor: its cache or its
 * weight. An op with neither is counted from the last anchored site on its thread. Row counts are
 * left out, so all batch sizes share a site. */
#include "core/sites/sites.h"

#include <search.h>

#include "base/handle_map.h"
#include "base/runtime.h"
#include "core/sites/locations.h"
#include "core/sites/regions.h"
#include "core/sites/weights.h"

/* Past this many ops in a row with no anchor, they share sites. A loop of such ops would otherwise
 * make new sites for ever. */
enum { MAX_STEPS = 8 };

/* A quantizer and a GEMM. */
enum { MAX_AFTER_GATHER = 2 };

/* Every member is 64 bits wide, so memcmp meets no padding. */
struct key {
    uint64_t op, device, anchor, previous_site, step, region;
    uint64_t changes_stream; /* from that of the previous site, where the model forks or joins */
    int64_t shape[QS_MAX_RANK];
};

struct known_site {
    struct key key;
    uint32_t id;
    bool opens_pass;
    bool is_permuted;                /* seen between two ops on the rows of experts */
    uint32_t earlier_writer;         /* for a KV write: the next in its buffer's list */
    uint32_t gathers_from;           /* the KV write whose entries are copied into the op's input */
    struct known_site *before;       /* what ran just before its first run */
    struct qs_weight *weight_before; /* its first run */
    uint64_t calls;
};

/* The KV writes to one buffer, which the layers of a hybrid model share. */
struct writer {
    enum qs_format format;
    uint32_t site;       /* that ran last */
    uint32_t newest;     /* the head of the list of writers */
    bool is_read;        /* by attention, since it ran */
    uint32_t read_after; /* the last weight before that attention */
};

static void *tree;
static struct qs_handle_map writers; /* by the buffer's address */
static uint32_t site_count;
static const struct qs_op *site_ops[QS_MAX_SITES];
static uint32_t site_positions[QS_MAX_SITES];

/* Where this thread is in the model. */
static _Thread_local struct {
    uint32_t anchored_site, steps;
    struct known_site *last;
    uint32_t new_in_a_row; /* sites with no anchor, up to and including `last` */
    const void *stream;    /* of the anchored site */
    bool follows_weight;   /* and not a cache, whose write may be on a stream of its own */
    uint32_t weight_site;  /* the first site of the last weight */
    /* The sites with no anchor since an op on the rows of experts. The count includes that op. */
    int after_experts_count;
    struct known_site *after_experts[MAX_STEPS];
    /* Which rows an MoE's first GEMM has written, of how many, until the next anchored site. */
    struct qs_rows expert_rows;
    uint64_t expert_row_count;
    /* The writer of a cache that an unchecked kernel has been given, and the sites since. */
    uint32_t gathered_writer;
    int after_gather_count;
    struct known_site *after_gather[MAX_AFTER_GATHER];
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
        key.changes_stream =
            place.anchored_site && place.follows_weight && call->stream != place.stream;
        key.shape[0] = first->rank > 1 ? first->shape[first->rank - 1] : 0;
    }
    return key;
}

static uint32_t number_site(const struct qs_op *op)
{
    site_ops[++site_count] = op;
    site_positions[site_count] = 0;
    return site_count;
}

static struct known_site *add(const struct qs_call *call, const struct key *key)
{
    struct known_site *entry = site_count + 1 < QS_MAX_SITES ? malloc(sizeof *entry) : NULL;
    if (!entry)
        return NULL;
    *entry = (struct known_site){.key = *key,
                                 .opens_pass = !key->anchor && !key->previous_site,
                                 .before = place.last,
                                 .weight_before = qs_last_weight()};
    if (!tsearch(entry, &tree, compare)) {
        free(entry);
        return NULL;
    }
    entry->id = number_site(call->op);
    return entry;
}

/* On a model's second pass, the ops in front of its first weight are counted from its last weight,
 * and look new. Reaching that first weight again shows which sites they were. */
static void rejoin_first_pass(const struct known_site *anchored, bool is_first_weight,
                              struct qs_job_header *header)
{
    struct known_site *then = anchored->before;
    struct known_site *now = place.last;
    for (uint32_t left = place.new_in_a_row; left && then; left--) {
        if (!(then->opens_pass || is_first_weight) || then->key.op != now->key.op ||
            then->key.shape[0] != now->key.shape[0])
            return;
        /* Another thread may have taken numbers in between. */
        if (!header->rejoined_count || now->id + 1 == header->rejoined_site) {
            header->rejoined_site = now->id;
            header->rejoined_count++;
        }
        qs_location_copy(now->id, then->id);
        now->id = then->id;
        now->opens_pass = then->opens_pass = true;
        now = now->before;
        then = then->before;
    }
}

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

/* If the last KV write was read already, this attention has no write of its own. It either reads
 * another layer's entries, and then a further weight has run since, or is its layer's second call.
 */
static void note_read(struct writer *writer, struct key *key, struct qs_job_header *header)
{
    key->step = header->writer = writer->site;
    if (writer->is_read)
        header->any_writer = writer->newest;
    else
        writer->read_after = place.weight_site;
    if (place.weight_site != writer->read_after)
        key->previous_site = place.weight_site;
    writer->is_read = true;
}

/* A quantizer between an MoE's two GEMMs has the experts' rows, even if there are as many as the
 * batch has. The model's first pass shows that. */
static void follow_experts(const struct qs_call *call, struct known_site *entry, bool has_anchor)
{
    if (!has_anchor) {
        if (entry && place.after_experts_count > 0 && place.after_experts_count <= MAX_STEPS)
            place.after_experts[place.after_experts_count++ - 1] = entry;
        return;
    }
    bool is_permuted = call->op->kind == QS_OP_MOE && call->traits.rows.source != QS_ROWS_OF_BATCH;
    for (int i = 1; is_permuted && i < place.after_experts_count; i++)
        place.after_experts[i - 1]->is_permuted = true;
    place.after_experts_count = is_permuted;
}

/* Under expert parallelism, the first GEMM leaves other ranks' rows unwritten, and the quantizer
 * behind it is not told which. The lists stay allocated, since the second GEMM reads them too. */
static void pass_on_expert_rows(const struct qs_primary_operands *primary, bool has_anchor,
                                struct qs_job_header *header)
{
    if (!has_anchor) {
        if (header->quantizes && place.expert_row_count &&
            header->row_count == place.expert_row_count)
            header->rows = place.expert_rows;
        return;
    }
    bool expands = header->rows.source == QS_ROWS_LISTED && primary->input &&
                   (uint64_t)primary->input->view.shape[0] < header->row_count;
    place.expert_row_count = expands ? header->row_count : 0;
    if (expands)
        place.expert_rows = header->rows;
}

void qs_site_note_read(const void *address)
{
    struct writer *writer = qs_handle_get(&writers, address);
    if (writer) {
        place.gathered_writer = QS_SHARED(writer->site);
        place.after_gather_count = 0;
    }
}

/* MLA's prefill copies a cached prefix out, projects it and attends to the result. NaN that arrives
 * at that projection is therefore the cache's. */
static void follow_gather(const struct qs_call *call, struct known_site *entry, bool has_cache)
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

static void move_on(const struct qs_call *call, struct known_site *entry, bool is_new,
                    bool has_anchor, const struct qs_weight *weight)
{
    place.last = entry;
    place.new_in_a_row = entry && is_new && !has_anchor ? place.new_in_a_row + 1 : 0;
    if (weight)
        place.weight_site = weight->first_site;
    if (has_anchor) {
        place.anchored_site = weight ? weight->first_site : entry ? entry->id : QS_NO_SITE;
        place.stream = call->stream;
        place.follows_weight = weight;
        place.steps = 0;
    } else if (place.steps < MAX_STEPS) {
        place.steps++;
    }
}

struct qs_visit qs_site_of(const struct qs_call *call, const struct qs_primary_operands *primary,
                           struct qs_job_header *header)
{
    const struct qs_call_operand *anchor = primary->cache ? primary->cache : primary->weight;
    struct key key = key_of(call, anchor ? &anchor->view : NULL);
    struct qs_visit visit = {0};
    struct qs_weight_visit weight = {0};
    bool writes = primary->cache && primary->cache->written;
    pthread_mutex_lock(&qs_tables_lock);
    struct writer *writer = primary->cache ? writers_of(call, writes) : NULL;
    /* The layers of a hybrid model share buffers, but each has a scale tensor of its own. */
    if (writes)
        key.step = (uintptr_t)call->traits.kv.sides[QS_K_SIDE].tensors[0];
    else if (writer)
        note_read(writer, &key, header);
    struct known_site **known = tfind(&key, &tree, compare);
    struct known_site *entry = known ? *known : add(call, &key);
    if (entry) {
        if (writes && !known && writer)
            entry->earlier_writer = writer->newest;
        header->site = entry->id;
        visit.calls = ++entry->calls;
        header->writer = writes   ? entry->earlier_writer
                         : writer ? header->writer
                                  : entry->gathers_from;
        header->opens_pass = entry->opens_pass;
        if (entry->is_permuted && header->rows.source == QS_ROWS_OF_BATCH)
            header->rows.source = QS_ROWS_PERMUTED;
    }
    /* An engine's first pass writes no cache, so only the order of weights is the model's. */
    if (entry && primary->weight && !primary->cache)
        weight = qs_weight_visit(call, primary, key.device, entry->id);
    else if (entry && writes)
        qs_weights_resume_at(entry->weight_before);
    if (weight.weight) {
        site_positions[entry->id] = weight.weight->position;
        header->position = weight.is_aside ? 0 : weight.weight->position;
        visit.may_end_pass = weight.weight->ends_pass || !weight.weight->next;
    }
    if (entry && known && anchor)
        rejoin_first_pass(entry, weight.is_first, header);
    for (int i = 0; entry && i < call->count; i++)
        if (call->operands[i].is_cache && call->operands[i].written)
            note_write(&call->operands[i].view, header->site);
    follow_experts(call, entry, anchor);
    follow_gather(call, entry, primary->cache);
    pthread_mutex_unlock(&qs_tables_lock);
    if (entry)
        qs_location_visit(header, !known, place.weight_site, &weight, call, primary);
    pass_on_expert_rows(primary, anchor, header);
    move_on(call, entry, !known, anchor, weight.weight);
    return visit;
}

uint32_t qs_site_of_parameter(const void *address)
{
    const struct qs_op *op = qs_op_named("parameter", QS_OP_OTHER);
    pthread_mutex_lock(&qs_tables_lock);
    uint32_t site = site_count + 1 < QS_MAX_SITES ? number_site(op) : QS_NO_SITE;
    pthread_mutex_unlock(&qs_tables_lock);
    if (site)
        qs_location_add_parameter(site, address);
    return site;
}

uint32_t qs_site_position(uint32_t id)
{
    return site_positions[id];
}

const struct qs_op *qs_site_op(uint32_t id)
{
    return site_ops[id];
}

void qs_sites_forget(void)
{
    tree = NULL;
    memset(&writers, 0, sizeof writers);
    site_count = 0;
    qs_locations_forget();
    qs_weights_forget();
    memset(&place, 0, sizeof place);
}
