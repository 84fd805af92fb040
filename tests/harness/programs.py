"""Small hosts in C, which reach the shim through quantsan.h."""

import subprocess

from harness import ROOT

PRELUDE = """
#define _GNU_SOURCE
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <quantsan.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void check(float value)
{
    struct quantsan_tensor tensor = {&value, QUANTSAN_HOST, QUANTSAN_FP32, 0, NULL, NULL};
    quantsan_check("x", QUANTSAN_ACTIVATION, &tensor, NULL);
}
"""

# Checks its argument as a number, says so, and then checks each line of its input.
WORKER = """
int main(int argc, char **argv)
{
    char line[32];
    check(strtof(argv[1], NULL));
    do {
        printf("%d\\n", getpid());
        fflush(stdout);
    } while (fgets(line, sizeof line, stdin) && (check(strtof(line, NULL)), 1));
}
"""


def compiled(folder, source, *flags):
    command = ["cc", "-xc", "-", "-I", ROOT / "include", "-pthread", "-o", folder / "host", *flags]
    subprocess.run(command, input=PRELUDE + source, text=True, check=True)
    return folder / "host"
