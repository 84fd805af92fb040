/* Keeps the held findings, and decides when each is confirmed or cleared. */
#include "shim/report/held.h"

#include "core/arming.h"
#include "core/sites/loading.h"
#include "core/sites/sites.h"
#include "shim/per_process.h"

enum { MAX_HELD = 4096 };

static struct qs_received_record held[MAX_HELD];
static QS_PER_PROCESS int held_count;

enum resolution { STILL_OPEN, CLEARED, CONFIRMED };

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

/* Once the process is armed, each site finds its bad weights again if they are really served, so
 * the held finding is dropped. The exception is the site that ran just before the first request's
 * KV write: it has served its weight already. */
static enum resolution resolve(const struct qs_record *record, bool at_exit)
{
    if (record->loading) {
        enum qs_quantized what = qs_loading_verdict(record->loading, at_exit);
        return what == QS_NOT_KNOWN_YET ? STILL_OPEN : what == QS_A_WEIGHT ? CONFIRMED : CLEARED;
    }
    if (!record->site ||
        (qs_weights_are_served() && !qs_ran_before_first_request(qs_site_position(record->site))))
        return CLEARED;
    return at_exit ? CONFIRMED : STILL_OPEN;
}

void qs_release_held(bool at_exit, bool (*report)(const struct qs_received_record *))
{
    int kept = 0;
    for (int i = 0; i < held_count; i++) {
        enum resolution resolution = resolve(&held[i].record, at_exit);
        if (resolution == CONFIRMED)
            report(&held[i]);
        else if (resolution == STILL_OPEN && kept++ != i)
            held[kept - 1] = held[i];
    }
    held_count = kept;
}

const struct qs_received_record *qs_next_held(const struct qs_received_record *at)
{
    for (at = at ? at + 1 : held; at < held + held_count; at++)
        if (resolve(&at->record, true) == CONFIRMED)
            return at;
    return NULL;
}
