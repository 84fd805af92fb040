/* Takes samples out of the rings. A ring's epoch ends all its earlier samples, whether or not their
 * sites run again, so no sample of old weights outlives an update. */
#include "shim/record/record.h"

#include <stdatomic.h>

#include "base/json.h"
#include "base/message.h"
#include "base/runtime.h"
#include "core/options.h"
#include "core/sites/sites.h"
#include "shim/mapped.h"
#include "shim/per_process.h"
#include "shim/record/files.h"

/* A thread of the host may be waiting for the reporter's lock. */
enum { DRAIN_MS = 20 };

static struct source {
    struct qs_sample_ring *ring;
    uint32_t epoch, changes; /* the latest that have been seen */
} sources[QS_MAX_MAILBOXES];

static struct site {
    const struct source *source;
    uint32_t weight_site;  /* as in its samples; 0 until it has sent one */
    uint32_t weight_files; /* of all the sites whose `weight_site` this is */
    uint32_t first, end;   /* the numbers of its files */
    uint8_t lost;          /* enum qs_miss: what has become of samples that have no file */
    uint8_t missed;        /* enum qs_miss: what the device says */
} sites[QS_MAX_SITES];

static QS_PER_PROCESS int source_count;
static QS_PER_PROCESS uint32_t site_end;
static QS_PER_PROCESS uint64_t changes;
static QS_PER_PROCESS atomic_bool has_given_up;

void qs_record_give_up(const char *cause)
{
    if (!atomic_exchange(&has_given_up, true))
        qs_say("QUANTSAN_RECORD: nothing is recorded, since %s.", cause);
}

void *qs_record_map(size_t bytes)
{
    void *pages = qs_map_unforked(bytes);
    if (!pages)
        qs_record_give_up("no memory could be set aside");
    return pages;
}

struct qs_sample_ring *qs_record_new_ring(void)
{
    if (!qs_options.record || source_count == QS_MAX_MAILBOXES)
        return NULL;
    if (!qs_options.log) {
        qs_record_give_up("samples go beside the log and there is none. Set QUANTSAN_LOG to a "
                          "folder, or use `quantsan run --record`");
        return NULL;
    }
    struct qs_sample_ring *ring = qs_record_map(sizeof *ring);
    if (ring)
        sources[source_count++] = (struct source){.ring = ring};
    return ring;
}

static struct site *site_numbered(uint32_t number)
{
    while (site_end <= number)
        sites[site_end++] = (struct site){0};
    return &sites[number];
}

static bool has_file(const struct site *site)
{
    return site->first != site->end;
}

static void enter_epoch(struct source *source, uint32_t epoch)
{
    if (epoch <= source->epoch)
        return;
    source->epoch = epoch;
    for (uint32_t number = 1; number < site_end; number++) {
        struct site *site = &sites[number];
        if (site->source != source || !site->weight_site)
            continue;
        sites[site->weight_site].weight_files -= site->end - site->first;
        while (has_file(site))
            qs_delete_sample(number, site->first++);
        site->lost = QS_MISSED_STALE;
        changes++;
    }
}

static void take(struct source *source, const struct qs_sample *sample)
{
    enter_epoch(source, sample->epoch);
    struct site *site = site_numbered(sample->site);
    site->source = source;
    site->weight_site = sample->weight_site;
    struct site *of_weight = site_numbered(site->weight_site);
    if (sample->epoch < source->epoch) {
        site->lost = QS_MISSED_STALE;
    } else if (qs_write_sample(sample, site->end)) {
        site->end++;
        of_weight->weight_files++;
    } else {
        site->lost = QS_MISSED_UNWRITTEN;
    }
    changes++;
}

static void read_misses(struct source *source)
{
    uint32_t seen = QS_SHARED(source->ring->changes);
    if (seen == source->changes)
        return;
    source->changes = seen;
    for (uint32_t number = 1; number < QS_MAX_SITES; number++) {
        uint8_t miss = QS_SHARED(source->ring->misses[number]);
        if (miss)
            site_numbered(number)->source = source;
        if (number < site_end && sites[number].source == source && sites[number].missed != miss) {
            sites[number].missed = miss;
            changes++;
        }
    }
}

void qs_record_drain(bool all)
{
    uint64_t deadline_ms = source_count && !all ? qs_now_ms() + DRAIN_MS : UINT64_MAX;
    for (struct source *source = sources; source < sources + source_count; source++) {
        struct qs_sample_ring *ring = source->ring;
        enter_epoch(source, QS_SHARED(ring->epoch));
        for (uint64_t end = QS_SHARED(ring->written);
             ring->taken < end && qs_now_ms() < deadline_ms;) {
            const struct qs_sample *sample = qs_sample_at(ring, ring->taken);
            take(source, sample);
            QS_SHARED(ring->taken) =
                ring->taken + qs_part_offset(&sample->shape, sample->rows, QS_PART_COUNT);
        }
        read_misses(source);
    }
}

uint64_t qs_record_changes(void)
{
    return changes;
}

/* A kernel that has not run since an update is no gap if another has run on its weight. A site that
 * has files is one only if some of its samples are known to be lacking. */
static enum qs_miss miss_of(const struct site *site)
{
    if (site->lost == QS_MISSED_UNWRITTEN)
        return QS_MISSED_UNWRITTEN;
    if (has_file(site))
        return site->missed == QS_MISSED_POSTPONED ? QS_MISSED_POSTPONED : QS_NOT_MISSED;
    if (site->missed || !site->lost)
        return site->missed;
    return sites[site->weight_site].weight_files ? QS_NOT_MISSED : QS_MISSED_STALE;
}

/* The GEMM in front of the write that arms a run is recorded only on the next pass, and there may
 * be none. Returns its site while no site of its weight has had a turn, or else QS_NO_SITE. */
static uint32_t site_awaiting_pass(const struct source *source)
{
    uint32_t position = QS_SHARED(source->ring->unarmed_position), found = QS_NO_SITE;
    for (uint32_t number = 1; position && number < QS_MAX_SITES; number++) {
        if (qs_site_position(number) != position)
            continue;
        if (number < site_end && sites[number].source)
            return QS_NO_SITE;
        if (qs_site_op(number)->kind == QS_OP_GEMM)
            found = number;
    }
    return found;
}

static void put_miss(struct qs_line *line, uint32_t site, enum qs_miss miss)
{
    static const char *const reasons[QS_MISS_COUNT] = {
        NULL,
#define QS_MISS(id, name) name,
#include "device/protocol/misses.def"
    };
    if (!miss || site == QS_NO_SITE)
        return;
    qs_put_json_open(line, NULL, '{');
    qs_put_json_integer(line, "site", site);
    qs_put_json_field(line, "reason", reasons[miss]);
    qs_put_json_close(line, '}');
}

void qs_record_json(struct qs_line *line)
{
    if (!qs_options.record)
        return;
    qs_put_json_open(line, "record", '{');
    qs_put_json_open(line, "sites", '[');
    for (uint32_t number = 1; number < site_end; number++)
        if (has_file(&sites[number]))
            qs_put_json_integer(line, NULL, number);
    qs_put_json_close(line, ']');
    qs_put_json_open(line, "missed", '[');
    for (const struct source *source = sources; source < sources + source_count; source++)
        put_miss(line, site_awaiting_pass(source), QS_MISSED_UNARMED);
    for (uint32_t number = 1; number < site_end; number++)
        put_miss(line, number, miss_of(&sites[number]));
    qs_put_json_close(line, ']');
    qs_put_json_close(line, '}');
}
