/* The commands' entry points, and what they return. */
#pragma once

enum qs_exit {
    QS_EXIT_CLEAN = 0,
    QS_EXIT_ERRORS = 1,
    QS_EXIT_BAD_INPUT = 2, /* or bad usage */
    QS_EXIT_UNCHECKED = 3  /* nothing checked, never armed, or an incomplete record */
};

/* argv[0] is "quantsan NAME". */
#define QS_COMMAND(name, summary) int qs_##name##_command(int argc, char **argv);
#include "cli/commands.def"
#undef QS_COMMAND
