/* run. */
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "child.h"
#include "commands.h"
#include "files.h"
#include "merge/fields.h"
#include "merge/logs.h"
#include "merge/request.h"
#include "report/output.h"
#include "variables.h"

enum { PATIENCE_MS = 3000, POLL_MS = 100 };

static void prepare_log_folder(const char *given, char folder[PATH_MAX])
{
    const char *scratch = getenv("TMPDIR");
    char *path = *given
                     ? qs_sprintf("%s", given)
                     : qs_sprintf("%s/quantsan-XXXXXX", scratch && *scratch ? scratch : P_tmpdir);
    if ((!*given && !mkdtemp(path)) || !qs_make_folder(path, folder) ||
        access(folder, W_OK | X_OK) != 0)
        qs_refuse("cannot write logs to %s: %m", path);
    free(path);
}

/* Finds out now, and not after a day's run. */
static void check_writable(const char *path)
{
    char *copy = qs_sprintf("%s", path ? path : "");
    if (path && access(path, W_OK) != 0 && access(dirname(copy), W_OK | X_OK) != 0)
        qs_refuse("cannot write %s: %m", path);
    free(copy);
}

static void export(json_t *settings)
{
    const char *name;
    json_t *value;
    json_object_foreach (settings, name, value)
        setenv(name, json_string_value(value), true);
}

/* A launcher may leave just before its workers do. */
static void await_workers(const struct qs_request *request, struct qs_endings *endings)
{
    for (int waited = 0;; waited += POLL_MS) {
        struct qs_report *report = qs_request_open(request);
        qs_request_read(request, report);
        qs_endings_note(endings);
        bool is_over = !qs_count_state(report, "running") || waited >= PATIENCE_MS;
        if (is_over)
            qs_endings_record(endings, report);
        qs_report_free(report);
        if (is_over)
            return;
        usleep(POLL_MS * 1000);
    }
}

static int run_program(char **program, const struct qs_request *request)
{
    struct qs_endings *endings = qs_endings_watch(request->paths[0]);
    int status = qs_run_child(program, endings);
    /* The program may have cleared the folder away. */
    qs_make_folder(request->paths[0], (char[PATH_MAX]){0});
    await_workers(request, endings);
    qs_endings_free(endings);
    return status;
}

int qs_run_command(int argc, char **argv)
{
    struct qs_request request = {0};
    const char *checkpoint = NULL;
    const struct qs_flag flags[] = {QS_RANKS_FLAG(request), QS_CHECKPOINT_FLAG(checkpoint), {0}};
    struct qs_usage usage = {
        .operands = "[--] PROGRAM [ARGUMENT...]",
        .about = "Run a program and its workers with checks, and end with their merged report."
                 "\vThe report goes to standard error, or with --json, to standard output. Without "
                 "--log, the logs go to a new temporary folder. If the program fails, its exit "
                 "status is passed on.",
        .fewest = 1,
        .most = QS_THE_REST,
        .flags = qs_variable_flags(flags),
        .outputs = &request.outputs};
    char **program = argv + qs_parse_arguments(argc, argv, &usage);
    char *shim = qs_shim_path(), folder[PATH_MAX];
    json_t *settings = qs_variable_settings(shim, true);
    check_writable(request.outputs.junit);
    check_writable(request.outputs.html);
    struct qs_report *report = qs_request_open(&request);
    struct qs_reference *reference = qs_open_reference(checkpoint);

    const char *given = qs_text_of(settings, "QUANTSAN_LOG");
    prepare_log_folder(given, folder);
    export(settings);
    setenv("QUANTSAN_LOG", folder, true);
    request.paths = (char *[]){folder, NULL};
    request.stale = qs_find_logs(request.paths);

    int failure = run_program(program, &request);
    request.reference = reference;
    qs_request_read(&request, report);
    if (*given || rmdir(folder) != 0)
        qs_print_line(stderr, "[quantsan] ---- The merged report of the logs in %s ----", folder);
    int status = qs_report_write(report, &request.outputs, stderr);
    qs_report_free(report);
    qs_close_reference(reference);
    json_decref(request.stale);
    json_decref(settings);
    free(shim);
    return failure ? failure : status;
}
