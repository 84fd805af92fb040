/* Starts this command again with the shim preloaded, and with none of the user's options. */
#include "cli/selftest/faults.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/util/files.h"
#include "cli/util/terminal.h"

/* The driver alone can take many seconds to start on a machine with several GPUs. */
enum { PATIENCE_S = 120 };

static int folder;

/* Paths go through the folder's descriptor, since LD_PRELOAD cannot hold a space or a colon. */
static char *in_folder(const char *name)
{
    static char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d/%s", folder, name);
    return path;
}

static void write_rules(void)
{
    struct qs_new_file file = qs_file_create(in_folder("rules"), 0600);
    for (const struct qs_planted_fault *fault = qs_planted_faults; fault->kind; fault++)
        for (int is_planted = 0; is_planted < 2; is_planted++)
            qs_model_write_rules(qs_fault_prefix(fault, is_planted).text, fault->ops, file.stream);
    qs_file_finish(&file);
}

static void forget_options(void)
{
    for (char **entry = environ; *entry;) {
        QS_AUTO char *name = qs_need(strndup(*entry, strcspn(*entry, "=")));
        bool is_option =
            strncmp(name, "QUANTSAN_", strlen("QUANTSAN_")) == 0 && strchr(*entry, '=');
        if (is_option)
            unsetenv(name);
        entry = is_option ? environ : entry + 1;
    }
    unsetenv("FLASHINFER_NAN_CHECK_TRAP");
}

__attribute__((noreturn)) static void become_planter(const char *shim, const char *place)
{
    forget_options();
    setenv("QUANTSAN_LEVEL", "deep", 1);
    setenv("QUANTSAN_ARM", "now", 1);
    setenv("QUANTSAN_RULES", in_folder("rules"), 1);
    setenv("QUANTSAN_LOG", in_folder("."), 1);
    setenv("LD_PRELOAD", in_folder("libquantsan.so"), 1);
    alarm(PATIENCE_S);
    if (symlinkat(shim, folder, "libquantsan.so") == 0 &&
        freopen(in_folder("output"), "w", stdout) && freopen(in_folder("messages"), "w", stderr))
        execl("/proc/self/exe", "quantsan", "selftest", QS_PLANTER_WORD, place, NULL);
    qs_refuse("cannot start the test: %m");
}

static json_t *read_lines(const char *pattern, bool are_json)
{
    json_t *lines = json_array();
    glob_t paths;
    if (glob(in_folder(pattern), 0, NULL, &paths) != 0)
        return lines;
    FILE *file = fopen(paths.gl_pathv[0], "re");
    QS_AUTO char *line = NULL;
    for (size_t size; file && getline(&line, &size, file) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        json_array_append_new(lines,
                              are_json ? json_loads(line, 0, NULL) : json_string_nocheck(line));
    }
    if (file)
        fclose(file);
    globfree(&paths);
    return lines;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

struct qs_planter_result qs_run_planter(const char *place)
{
    QS_AUTO char *shim = qs_shim_path();
    const char *parent = qs_temporary_folder();
    QS_AUTO char *template = qs_sprintf("%s/quantsan-selftest-XXXXXX", parent);
    folder = mkdtemp(template) ? open(template, O_PATH) : -1;
    if (folder < 0)
        qs_refuse("cannot make a folder in %s: %m. Set TMPDIR to one that can be written.", parent);
    write_rules();
    pid_t planter = fork();
    if (planter == 0)
        become_planter(shim, place);
    struct qs_planter_result result;
    if (planter < 0 || waitpid(planter, &result.status, 0) < 0)
        qs_refuse("cannot start the test: %m");
    result.log = read_lines("*.jsonl", true);
    result.output = read_lines("output", false);
    result.messages = read_lines("messages", false);
    nftw(template, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
    close(folder);
    return result;
}
