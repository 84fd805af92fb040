/* A loader or a recipe goes wrong in every layer alike, and that is one report. A fault that begins
 * long after the first, or once the first has healed, is another. */
#include "shim/report/faults.h"

#include "base/json.h"
#include "base/runtime.h"
#include "device/protocol/scaled_tensor.h"

enum { MAX_FAULTS = 256 };

/* In runs. A site may lag its neighbours, and data may take the early turns of the sampling
 * schedule to show a fault in every layer. */
enum { LAG = 2, LONGEST_ONSET = 256 };

static struct fault {
    struct qs_record record;
    const struct qs_mailbox *mailbox;
    uint32_t resets;
    uint32_t printed;                   /* the site of the finding that stands for its group */
    uint64_t number, last_run, last_ms; /* the time is 0 until it has been repeated */
} faults[MAX_FAULTS];
static uint64_t added;

static struct fault *end(void)
{
    return faults + (added < MAX_FAULTS ? added : MAX_FAULTS);
}

/* NaN is traced to its origin on the device. A constant scale that is invalid is its layer's own.
 */
static bool may_span_layers(const struct qs_record *record)
{
    if (record->check == QS_CHECK_NON_FINITE)
        return record->element.zone == QS_IN_NULL_SLOT;
    if (record->check == QS_CHECK_SCALE_SHAPE)
        return false;
    bool is_recipe = record->check == QS_CHECK_SCALES && record->detail == QS_FRACTIONAL;
    return record->kind != QS_FOUND_SCALE_INVALID || is_recipe ||
           (record->check == QS_CHECK_SCALES && !record->is_constant);
}

static uint32_t writer_of(const struct qs_record *record)
{
    return record->values[3] ? (uint32_t)record->values[3] : record->site;
}

/* A cache's writer, prefill and decode are different ops, whose counts of runs have nothing to do
 * with each other. */
static bool is_of_same_cache(const struct qs_record *first, const struct qs_record *record)
{
    return first->check == QS_CHECK_KV_SCALES && record->check == QS_CHECK_KV_SCALES &&
           writer_of(first) == writer_of(record);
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

static bool may_be_like(const struct fault *fault, const struct qs_record *record)
{
    const struct qs_record *first = &fault->record;
    return first->site != record->site && first->kind == record->kind &&
           first->severity == record->severity && may_span_layers(first) &&
           fault->resets == QS_SHARED(fault->mailbox->resets);
}

uint32_t qs_faults_add(const struct qs_record *record, const struct qs_mailbox *mailbox,
                       uint64_t number)
{
    qs_faults_poll();
    uint32_t like = QS_NO_SITE;
    for (const struct fault *fault = faults; may_span_layers(record) && fault < end(); fault++) {
        if (fault->mailbox != mailbox || !may_be_like(fault, record))
            continue;
        if (is_in_other_layer(fault, record))
            return fault->printed;
        /* It is kept too, for this op's findings in the other layers to be held to. */
        if (is_of_same_cache(&fault->record, record))
            like = fault->printed;
    }
    /* A fault that is reported anew takes its repeats with it. */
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

void qs_faults_forget(void)
{
    added = 0;
}
