/* The list of held findings. */
#include "shim/report/held.h"

#include "core/arming.h"
#include "core/sites/loading.h"

enum { MAX_HELD = 4096 };

static struct qs_received_record held[MAX_HELD];
static int held_count;

enum fate { STILL_OPEN, CLEARED, BORNE_OUT };

bool qs_hold(const struct qs_received_record *received)
{
    if (held_count == MAX_HELD)
        return false;
    struct qs_record *record = &held[held_count].record;
    held[held_count++] = *received;
    if (record->loading) {
        record->element.label.role =
            qs_is_scale(record->element.label.role) ? QS_WEIGHT_SCALE : QS_WEIGHT;
        record->is_constant = true;
        record->was_clean = false;
    }
    return true;
}

void qs_withdraw(uint32_t site)
{
    for (int i = 0; i < held_count; i++)
        if (held[i].record.is_provisional && held[i].record.site == site)
            held[i].record.site = QS_NO_SITE;
}

/* Once the run is armed, each site finds its flaws again if they are served. The one in front of
 * the first request's KV write has served before that. */
static enum fate fate_of(const struct qs_record *record, bool at_exit)
{
    if (record->loading) {
        enum qs_quantized what = qs_loading_verdict(record->loading, at_exit);
        return what == QS_NOT_KNOWN_YET ? STILL_OPEN : what == QS_A_WEIGHT ? BORNE_OUT : CLEARED;
    }
    if (!record->site || (qs_weights_are_served() && !qs_ran_before_first_request(record->site)))
        return CLEARED;
    return at_exit ? BORNE_OUT : STILL_OPEN;
}

void qs_release_held(bool at_exit, void (*report)(const struct qs_received_record *))
{
    int kept = 0;
    for (int i = 0; i < held_count; i++) {
        enum fate fate = fate_of(&held[i].record, at_exit);
        if (fate == BORNE_OUT)
            report(&held[i]);
        else if (fate == STILL_OPEN && kept++ != i)
            held[kept - 1] = held[i];
    }
    held_count = kept;
}

void qs_preview_held(void (*see)(const struct qs_received_record *))
{
    for (int i = 0; i < held_count; i++)
        if (fate_of(&held[i].record, true) == BORNE_OUT)
            see(&held[i]);
}

void qs_held_forget(void)
{
    held_count = 0;
}
