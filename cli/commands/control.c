/* arm, disarm and reset. A process obeys only the newest control file, so each waits for the
 * answers before another can replace it. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files.h"
#include "merge/model.h"
#include "merge/ranks.h"
#include "merge/request.h"

enum { PATIENCE_MS = 3000, POLL_MS = 50 };

/* The lines of the processes that may be running, by their files. */
static json_t *listeners(const struct qs_request *request)
{
    struct qs_report *report = qs_request_open(request);
    qs_request_read(request, report);
    json_t *table = json_object(), *process;
    size_t i;
    json_array_foreach (report->processes, i, process)
        if (qs_field_is(process, "state", "running") || qs_field_is(process, "state", "unfinished"))
            json_object_set(table, qs_text_of(process, "file"), process);
    qs_report_free(report);
    return table;
}

/* Moves those that have obeyed from `waiting` to `obeyed`. */
static void take_answers(const struct qs_request *request, json_t *waiting, json_t *obeyed)
{
    json_t *now = listeners(request), *process;
    const char *file;
    json_object_foreach (now, file, process) {
        const json_t *before = json_object_get(waiting, file);
        if (before && qs_count_of(process, "commands") > qs_count_of(before, "commands")) {
            json_array_append(obeyed, process);
            json_object_del(waiting, file);
        }
    }
    json_decref(now);
}

static void write_control(const char *folder, const char *word)
{
    char *path = qs_sprintf("%s/control", folder);
    struct stat old;
    /* Through a link, the word would go to a file that others may write. */
    if (lstat(path, &old) == 0 && !S_ISREG(old.st_mode) && unlink(path) != 0)
        qs_refuse("cannot replace %s: %m", path);
    struct qs_new_file file = qs_file_create(path, 0644);
    fprintf(file.stream, "%s\n", word);
    qs_file_finish(&file);
    free(path);
}

static int await_answers(const struct qs_request *request, json_t *waiting, const char *word)
{
    json_t *obeyed = json_array(), *process;
    for (int waited = 0; json_object_size(waiting) && waited < PATIENCE_MS; waited += POLL_MS) {
        usleep(POLL_MS * 1000);
        take_answers(request, waiting, obeyed);
    }
    char *names = qs_group_name(obeyed);
    if (*names)
        qs_print_line(stdout, "[quantsan] %s: obeyed by %s", word, names);
    free(names);
    json_decref(obeyed);
    const char *file;
    json_object_foreach (waiting, file, process) {
        char *name = qs_process_name(process);
        qs_complain("%s has not answered. It obeys only its own user and root.", name);
        free(name);
    }
    return json_object_size(waiting) ? QS_EXIT_UNCHECKED : QS_EXIT_CLEAN;
}

static int send_word(int argc, char **argv, const char *word, const char *about)
{
    struct qs_usage usage = {.operands = "DIR", .about = about, .fewest = 1, .most = 1};
    struct qs_request request = {.paths = argv + qs_parse_arguments(argc, argv, &usage)};
    json_t *waiting = listeners(&request);
    bool is_heard = json_object_size(waiting);
    /* A server that is still starting has no log yet, and obeys once it has. */
    write_control(request.paths[0], word);
    if (!is_heard)
        qs_complain("no running process logs to %s yet. One that has started and logs there later "
                    "will obey.",
                    request.paths[0]);
    int status = await_answers(&request, waiting, word);
    json_decref(waiting);
    return status;
}

int qs_arm_command(int argc, char **argv)
{
    return send_word(argc, argv, "arm",
                     "Make the processes that log to DIR count faults in activations.");
}

int qs_disarm_command(int argc, char **argv)
{
    return send_word(argc, argv, "disarm",
                     "Make the processes that log to DIR stop counting faults in activations.");
}

int qs_reset_command(int argc, char **argv)
{
    return send_word(argc, argv, "reset",
                     "Make the processes that log to DIR forget what they have reported.");
}
