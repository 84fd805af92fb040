/* arm, disarm and reset. */
#include <stdlib.h>

#include "arguments.h"
#include "commands.h"
#include "files.h"
#include "terminal.h"

static int send_word(int argc, char **argv, const char *word, const char *about)
{
    struct qs_usage usage = {.operands = "DIR", .about = about, .fewest = 1, .most = 1};
    char *path = qs_sprintf("%s/control", argv[qs_parse_arguments(argc, argv, &usage)]);
    struct qs_new_file file = qs_file_create(path, 0644);
    fprintf(file.stream, "%s\n", word);
    qs_file_finish(&file);
    free(path);
    return QS_EXIT_CLEAN;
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
