/* From a record to its lines. */
#include "report/intake.h"

#include "dump/dump.h"
#include "options.h"
#include "python/names.h"
#include "report/finding.h"
#include "report/measure.h"
#include "report/output.h"
#include "report/site_lines.h"
#include "report/suppressed.h"
#include "state/loading.h"

enum { MAX_HELD = 256, LINE_BYTES = 64 << 10 };

/* The first is within the patience of a check that waits to trap or to dump. */
enum { NAME_PATIENCE_MS = 1000, SUPPRESSION_PATIENCE_MS = 30000 };

static struct {
    uint32_t noted_zones; /* the terminal gets one note for each zone outside live data */
    /* Bad inputs of quantizers, until it is known whether they were weights. */
    struct qs_record held[MAX_HELD];
    int held_count;
} intake;

static char json_buffer[LINE_BYTES], text_buffer[LINE_BYTES];

bool qs_awaits_name(const struct qs_record *record, uint64_t waited_ms)
{
    if (qs_is_measure(record) || record->follows || !qs_locate_finding(record).is_pending)
        return false;
    qs_names_hurry();
    bool decides = qs_suppression_needs_layer(record);
    if (decides && !qs_options.trap && !qs_dump_is_pending())
        return waited_ms < SUPPRESSION_PATIENCE_MS;
    /* An op may not survive a misshapen scale, so that is written before the op runs. */
    bool is_urgent = record->check == QS_CHECK_SCALE_SHAPE && !record->traps && !decides;
    return !is_urgent && waited_ms < NAME_PATIENCE_MS;
}

static void count_finding(const struct qs_record *record, struct qs_summary *summary)
{
    summary->findings[record->severity]++;
    uint64_t i = 0;
    while (i < summary->site_count && summary->sites[i].site != record->site)
        i++;
    if (record->severity != QS_NOTE && i == summary->site_count && i < QS_MAX_LISTED_SITES)
        summary->sites[summary->site_count++].site = record->site;
}

static void print(const struct qs_record *record, const struct qs_location *location)
{
    uint32_t zone = record->severity == QS_NOTE && record->spot.zone != QS_IN_LIVE
                        ? 1U << record->spot.zone
                        : 0;
    if (intake.noted_zones & zone)
        return;
    intake.noted_zones |= zone;
    struct qs_line text = QS_LINE(text_buffer);
    qs_finding_text(record, location, &text);
    qs_write_text(&text);
    if (location->is_pending && !location->layer)
        qs_owe_name(record->site);
}

static bool report(const struct qs_record *record, struct qs_summary *summary)
{
    struct qs_location location = qs_locate_finding(record);
    int suppression = record->follows ? 0 : qs_suppress(record, &location);
    const char *dump = suppression ? NULL : qs_dump_take(record);
    struct qs_line json = QS_LINE(json_buffer);
    qs_finding_fields(record, &location, suppression, &json);
    qs_put_json_field(&json, "dump", dump);
    qs_put(&json, "}\n");
    qs_log_append(&json);
    summary->suppressed += suppression != 0;
    if (suppression || record->follows)
        return !suppression;
    count_finding(record, summary);
    print(record, &location);
    if (dump)
        qs_dump_write(json.text);
    return true;
}

bool qs_take_in(const struct qs_record *record, struct qs_summary *summary)
{
    if (qs_is_measure(record)) {
        struct qs_line json = QS_LINE(json_buffer);
        qs_measure_json(record, &json);
        qs_log_append(&json);
    } else if (!record->loading) {
        return report(record, summary);
    } else if (intake.held_count < MAX_HELD) {
        intake.held[intake.held_count++] = *record;
    } else {
        summary->not_held++;
    }
    return true;
}

void qs_release_held(struct qs_summary *summary, bool at_exit)
{
    int kept = 0;
    for (int i = 0; i < intake.held_count; i++) {
        struct qs_record *record = &intake.held[i];
        enum qs_quantized what = qs_loading_verdict(record->loading, at_exit);
        if (what == QS_NOT_KNOWN_YET) {
            intake.held[kept++] = *record;
        } else if (what == QS_A_WEIGHT) {
            record->spot.label.role =
                qs_is_scale(record->spot.label.role) ? QS_WEIGHT_SCALE : QS_WEIGHT;
            record->is_constant = true;
            record->was_clean = false;
            report(record, summary);
        }
    }
    intake.held_count = kept;
}

void qs_intake_forget(void)
{
    intake.noted_zones = 0;
    intake.held_count = 0;
}
