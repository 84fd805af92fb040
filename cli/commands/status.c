/* `quantsan status`: shows the state of each process of a running server. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/merge/logs.h"
#include "cli/merge/report.h"
#include "cli/merge/request.h"
#include "cli/render/render.h"

enum { ANSWER_MS = 200 };

/* Summaries become rare in a long run, so each process is asked for a new one. A user who
 * cannot write to the folder sees the last ones. */
static void ask_for_summaries(const char *folder)
{
    char *path = qs_sprintf("%s/refresh", folder);
    int file = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0644);
    if (file >= 0) {
        futimens(file, NULL);
        close(file);
        usleep(ANSWER_MS * 1000);
    }
    free(path);
}

static void print_status(const struct qs_report *report)
{
    json_t *table = qs_process_table(report), *summary = qs_word_summary(report);
    qs_print_table(stdout, table);
    for (int i = 0; i < report->listed.count; i++) {
        if (report->faults.at[report->listed.at[i]].severity > QS_SEVERITY_WARNING)
            break;
        json_t *lines = qs_word_fault(report, report->listed.at[i]);
        printf("[quantsan] %s\n", json_string_value(json_array_get(lines, 0)));
        json_decref(lines);
    }
    qs_print_paragraph(stdout, summary);
    json_decref(table);
    json_decref(summary);
}

int qs_status_command(int argc, char **argv)
{
    struct qs_request request = {0};
    const struct qs_flag flags[] = {
        QS_RUN_FLAG(request), QS_RANKS_FLAG(request), QS_JSON_FLAG(request.outputs.json), {0}};
    struct qs_usage usage = {.operands = "DIR",
                             .about =
                                 "Show, for each process that logs to DIR, whether it is "
                                 "running and armed, its steps, its coverage and its findings.",
                             .fewest = 1,
                             .most = 1,
                             .flags = flags};
    request.paths = argv + qs_parse_arguments(argc, argv, &usage);
    struct qs_report *report = qs_request_open(&request);
    report->is_live = true;
    json_t *files = qs_request_find(&request, report);
    if (json_object_size(files))
        ask_for_summaries(request.paths[0]);
    qs_read_logs(report, files);
    qs_report_conclude(report);
    if (request.outputs.json)
        qs_render_json(stdout, report);
    else
        print_status(report);
    qs_render_files(report, &request.outputs);
    int status = report->status;
    qs_report_free(report);
    json_decref(files);
    return status;
}
