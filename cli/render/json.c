/* The report as JSON Lines. docs/log.md describes what they add to a log's. */
#include "cli/merge/ranks.h"
#include "cli/render/render.h"

/* Measures come from the shim with 7 digits. */
enum { DIGITS = 15 };

json_t *qs_processes_with(const struct qs_report *report, int fault, bool first)
{
    const struct qs_sighting *sightings = report->sightings.at;
    json_int_t run = sightings[report->faults.at[fault].earliest].run;
    json_t *processes = json_array();
    for (int i = report->faults.at[fault].first; i != QS_NONE; i = sightings[i].next)
        if (!first || sightings[i].run == run)
            json_array_append(processes, qs_process_of(report, i));
    return processes;
}

static json_t *list_sightings(const struct qs_report *report, const struct qs_fault *fault)
{
    static const char *const fields[] = {"rank", "host", "pid", NULL};
    json_t *list = json_array();
    for (int i = fault->first; i != QS_NONE; i = report->sightings.at[i].next) {
        json_auto_t *entry = json_object();
        qs_copy_fields(entry, qs_process_of(report, i), fields);
        if (report->sightings.at[i].run != QS_NONE)
            qs_set_number(entry, "run", report->sightings.at[i].run);
        if (json_object_size(entry))
            json_array_append(list, entry);
    }
    return list;
}

json_t *qs_merged_finding(const struct qs_report *report, int number)
{
    const struct qs_fault *fault = &report->faults.at[number];
    json_t *line = qs_need(json_loads(fault->line, JSON_ALLOW_NUL, NULL));
    json_auto_t *processes = qs_processes_with(report, number, false);
    json_object_update_new(line, json_pack("{so so sb sI}", "ranks", qs_group_ranks(processes),
                                           "seen", list_sightings(report, fault), "tied",
                                           fault->tied, "consequences", fault->consequences));
    json_object_del(line, "number");
    if (fault->time > 0)
        json_object_update_new(
            line, json_pack("{sf sf}", "time", fault->time, "last_time", fault->last_time));
    if (fault->last_run)
        qs_set_number(line, "last_run", fault->last_run);
    if (fault->return_run)
        qs_set_number(line, "returned_in_run", fault->return_run);
    QS_FOR_MEMBERS (fault->also_in, place, unused)
        json_array_append_new(qs_member(line, "also_in", json_array), qs_json_text(place));
    return line;
}

void qs_print_json_fault(const struct qs_report *report, int fault)
{
    json_auto_t *origin = qs_merged_finding(report, fault);
    qs_dump_line(DIGITS, json_incref(origin));
    for (int i = report->faults.at[fault].first_spread; i != QS_NONE;
         i = report->faults.at[i].next_spread) {
        json_t *line = qs_merged_finding(report, i);
        json_object_del(line, "severity");
        json_object_update_new(line, json_pack("{ss sI sI}", "type", "consequence", "follows",
                                               qs_id_of(origin, "site"), "follows_rank",
                                               qs_id_of(origin, "rank")));
        qs_dump_line(DIGITS, line);
    }
}

void qs_print_json_start(void)
{
    puts("{\"type\": \"start\", \"schema\": 1, \"version\": \"" QS_VERSION "\", \"merged\": true}");
}

void qs_print_json_end(const struct qs_report *report)
{
    QS_FOR_ITEMS (report->ranked, i, process)
        if (qs_id_of(process, "pid") != QS_NONE)
            qs_dump_line(DIGITS, json_incref(process));
    qs_dump_line(DIGITS, json_incref(report->summary));
}

void qs_render_json(const struct qs_report *report)
{
    qs_print_json_start();
    for (int i = 0; i < report->listed.count; i++)
        qs_print_json_fault(report, report->listed.at[i]);
    QS_FOR_ITEMS (report->layers, i, line)
        qs_dump_line(DIGITS, json_incref(line));
    QS_FOR_ITEMS (report->comparisons, i, line)
        qs_dump_line(DIGITS, json_incref(line));
    QS_FOR_MEMBERS (report->measures, key, line) {
        json_t *measure = json_copy(line);
        json_object_del(measure, "place");
        qs_dump_line(DIGITS, measure);
    }
    qs_print_json_end(report);
}
