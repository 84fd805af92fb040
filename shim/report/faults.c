/* Groups findings that are alike. A layer's fault shows in each kernel that serves the layer, and a
 * bug in a loader or a recipe shows in every layer. Either should be reported once. A fault in
 * another layer that begins long after the first, or after the first has stopped, is reported
 * separately. */
#include "shim/report/faults.h"

#include "base/json.h"
#include "base/runtime.h"
#include "core/options.h"
#include "core/sites/locations.h"
#include "core/sites/sites.h"
#include "device/checks/kv_scales.h"
#include "shim/per_process.h"

enum { MAX_FAULTS = 256 };

/* Both are counted in runs. A site may lag its neighbours by LAG, and a sampled check may take up
 * to LONGEST_ONSET to find a fault in every layer. */
enum { LAG = 2, LONGEST_ONSET = 256 };

static struct fault {
    struct qs_record record;
    const struct qs_mailbox *mailbox;
    uint32_t resets;
    uint32_t printed;                   /* the site of the group's printed finding */
    uint64_t number, last_run, last_ms; /* last_ms is 0 until the fault repeats */
} faults[MAX_FAULTS];
static QS_PER_PROCESS uint64_t added;

static struct fault *end(void)
{
    return faults + (added < MAX_FAULTS ? added : MAX_FAULTS);
}

/* Whether the same finding in several layers may have one cause. NaN is left out because the device
 * traces it to its origin, and an invalid constant scale because it belongs to its own layer. */
static bool may_span_layers(const struct qs_record *record)
{
    if (record->check == QS_CHECK_NON_FINITE)
        return record->element.zone == QS_IN_NULL_SLOT;
    /* The code that makes an activation's or a cache's scale is the same for every layer. */
    if (record->check == QS_CHECK_SCALE_SHAPE)
        return record->detail == QS_WRONG_DTYPE && record->element.label.role != QS_WEIGHT_SCALE;
    bool is_recipe = record->check == QS_CHECK_SCALES && record->detail == QS_FRACTIONAL;
    return record->kind != QS_FOUND_SCALE_INVALID || is_recipe ||
           (record->check == QS_CHECK_SCALES && !record->is_constant);
}

static uint32_t writer_of(const struct qs_record *record)
{
    uint32_t writer = QS_PAYLOAD(kv_scales, record)->writer;
    return writer ? writer : record->site;
}

/* A cache's writer, prefill and decode are different ops, whose counts of runs have nothing to do
 * with each other. Scales that fall to 1.0 do so in every layer, but only some layers' folded
 * readers may show it. */
static bool is_of_same_cache(const struct qs_record *first, const struct qs_record *record)
{
    return first->check == QS_CHECK_KV_SCALES && record->check == QS_CHECK_KV_SCALES &&
           (writer_of(first) == writer_of(record) ||
            (first->detail == QS_KV_RESET && QS_PAYLOAD(kv_scales, record)->written == 1));
}

static bool is_in_other_layer(const struct fault *fault, const struct qs_record *record)
{
    const struct qs_record *first = &fault->record;
    bool is_same_operand = record->check == QS_CHECK_KV_SCALES
                               ? first->check == record->check
                               : first->element.label.name == record->element.label.name;
    return is_same_operand && record->run + LAG >= first->run &&
           record->run <= fault->last_run + LAG && record->run <= first->run + LONGEST_ONSET;
}

/* At `fast`, NaN from a cache shows at the op behind attention, and now and then in the sample. */
static bool is_next_after_cache(const struct qs_record *cache, const struct qs_record *next)
{
    return qs_options.level == QS_LEVEL_FAST && cache->is_cache && qs_cache_behind(cache) &&
           next->check == QS_CHECK_NON_FINITE && next->severity == cache->severity &&
           qs_is_activation_going_in(next) && qs_sites_do_same_job(cache->site, next->last_clean);
}

/* A site publishes each operand's NaN and its infinity separately. Garbage holds both. Attention's
 * keys and values are sampled at different rates, so a bad entry may show in one and later in the
 * other. */
static bool is_more_of_same_values(const struct fault *fault, const struct qs_record *record)
{
    const struct qs_record *first = &fault->record;
    if (first->site != record->site || first->severity != record->severity ||
        first->check != QS_CHECK_NON_FINITE || record->check != QS_CHECK_NON_FINITE ||
        first->is_constant || record->is_constant)
        return false;
    if (first->is_cache && record->is_cache && qs_site_op(record->site)->kind == QS_OP_ATTENTION)
        return true;
    return first->kind != record->kind && first->element.label.name == record->element.label.name &&
           record->run <= fault->last_run + LAG;
}

/* One kernel meets NaN in the data where another meets it in the scales that were made from it. */
static bool is_in_other_kernel(const struct qs_record *first, const struct qs_record *record)
{
    const struct qs_op *op = qs_site_op(record->site);
    if (is_next_after_cache(first, record) || is_next_after_cache(record, first))
        return true;
    if (first->site != record->site && qs_cache_behind(first))
        return qs_cache_behind(first) == qs_cache_behind(record);
    if (first->site == record->site || first->check != record->check ||
        first->severity != record->severity || first->loading || record->loading ||
        (qs_site_op(first->site) == op && op->kind != QS_OP_QUANTIZE) ||
        !qs_sites_do_same_job(first->site, record->site))
        return false;
    if (record->check == QS_CHECK_NON_FINITE && qs_is_activation_going_in(first))
        return qs_is_activation_going_in(record);
    return first->kind == record->kind && first->is_cache == record->is_cache &&
           first->element.label.role == record->element.label.role &&
           (!record->is_constant || first->count == record->count);
}

static bool may_be_like(const struct fault *fault, const struct qs_record *record)
{
    const struct qs_record *first = &fault->record;
    return first->site != record->site && first->kind == record->kind &&
           first->severity == record->severity && may_span_layers(first) && may_span_layers(record);
}

uint32_t qs_faults_add(const struct qs_record *record, const struct qs_mailbox *mailbox,
                       uint64_t number)
{
    qs_faults_poll();
    uint32_t like = QS_NO_SITE;
    for (const struct fault *fault = faults; fault < end(); fault++) {
        if (fault->mailbox != mailbox || fault->resets != QS_SHARED(mailbox->resets))
            continue;
        if (is_in_other_kernel(&fault->record, record) || is_more_of_same_values(fault, record))
            like = fault->printed;
        if (!may_be_like(fault, record))
            continue;
        if (is_in_other_layer(fault, record))
            return fault->printed;
        /* This finding is stored too, so that the same op's findings in other layers can be matched
         * against it. */
        if (is_of_same_cache(&fault->record, record))
            like = fault->printed;
    }
    /* If this fault was reported before, the new entry takes over its repeats, so the old entry's
     * key is invalidated. */
    for (struct fault *fault = faults; fault < end(); fault++)
        if (fault->record.site == record->site && fault->record.key == record->key)
            fault->record.key = ~record->key;
    faults[added++ % MAX_FAULTS] = (struct fault){
        *record,     mailbox, QS_SHARED(mailbox->resets), like ? like : record->site, number,
        record->run, 0};
    return like;
}

void qs_faults_poll(void)
{
    for (struct fault *fault = faults; fault < end(); fault++) {
        uint64_t last = QS_SHARED(fault->mailbox->last_runs[qs_last_run_slot(&fault->record)]);
        int32_t later = (int32_t)((uint32_t)last - (uint32_t)fault->last_run);
        if (last >> 32 == fault->record.key && later > 0) {
            fault->last_run += later;
            fault->last_ms = qs_unix_ms();
        }
    }
}

void qs_faults_json(struct qs_line *line)
{
    qs_put_json_open(line, "last_seen", '[');
    for (const struct fault *fault = faults; fault < end(); fault++) {
        if (!fault->last_ms)
            continue;
        qs_put_json_open(line, NULL, '{');
        qs_put_json_integer(line, "number", (int64_t)fault->number);
        qs_put_json_integer(line, "run", (int64_t)fault->last_run);
        qs_put_json_time(line, "time", fault->last_ms);
        qs_put_json_close(line, '}');
    }
    qs_put_json_close(line, ']');
}
