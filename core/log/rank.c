/* Finds the process's rank. torch.distributed is trusted first, then the process title, then the
 * launcher's variables: the workers of an engine that srun has started all inherit one
 * SLURM_PROCID. */
#include "core/log/rank.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/process_tree.h"
#include "core/options.h"

enum { UNKNOWN = -1, MAX_DIGITS = 9 };

struct rank {
    int rank, world_size;
};

static const struct rank no_rank = {UNKNOWN, UNKNOWN};

static struct rank launched = {UNKNOWN, UNKNOWN}, known = {UNKNOWN, UNKNOWN};
static _Atomic struct rank in_torch;
static char title[128];

static int leading_number(const char *text)
{
    size_t digits = strspn(text, "0123456789");
    return digits && digits <= MAX_DIGITS && !isalnum((unsigned char)text[digits])
               ? (int)strtol(text, NULL, 10)
               : UNKNOWN;
}

static int number_in(const char *variable)
{
    char *value = qs_variable(variable);
    int number = value ? leading_number(value) : UNKNOWN;
    free(value);
    return number;
}

void qs_rank_start(void)
{
    static const struct {
        const char *rank, *world_size;
    } launchers[] = {{"RANK", "WORLD_SIZE"},
                     {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                     {"PMI_RANK", "PMI_SIZE"},
                     /* SLURM_NTASKS is also set for a batch script, which is no rank of many. */
                     {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
    launched = no_rank;
    for (size_t i = 0; launched.rank == UNKNOWN && i < sizeof launchers / sizeof *launchers; i++)
        launched = (struct rank){number_in(launchers[i].rank), number_in(launchers[i].world_size)};
    if (launched.rank == UNKNOWN || launched.world_size <= launched.rank)
        launched.world_size = UNKNOWN;
    qs_rank_update();
}

void qs_rank_from_torch(int rank, int world_size)
{
    in_torch = (struct rank){rank, world_size};
}

/* Reads an engine's process title, such as VLLM::Worker_PP1_TP3 or sglang::scheduler_TP0. Gives an
 * empty string for any other title. */
static void read_title(char text[sizeof title])
{
    qs_read_proc(text, sizeof title, "/proc/self/cmdline");
    /* If the process is out of file descriptors, the last title is kept. */
    if (!text[0])
        memcpy(text, title, sizeof title);
    text[strcspn(text, " ")] = '\0';
    if (!strstr(text, "::Worker") && !strstr(text, "::EngineCore") && !strstr(text, "::scheduler"))
        text[0] = '\0';
}

static int index_in(const char *text, const char *axis)
{
    const char *at = strstr(text, axis);
    return at ? leading_number(at + strlen(axis)) : UNKNOWN;
}

/* A title has an index for each axis of parallelism that is in use, but not the axes' sizes. So it
 * gives a rank if there is one axis, or in vLLM if the experts' axis spans all the others. */
static struct rank rank_by_title(const char *text)
{
    static const char *const axes[] = {"_DP", "_PP", "_PCP", "_TP"};
    int count = 0, index = UNKNOWN;
    for (size_t i = 0; i < sizeof axes / sizeof *axes; i++) {
        if (index_in(text, axes[i]) != UNKNOWN) {
            index = index_in(text, axes[i]);
            count++;
        }
    }
    if (count == 0)
        return launched;
    bool experts_span_all = strstr(text, "::Worker") && index_in(text, "_PP") == UNKNOWN;
    if (count > 1)
        index = experts_span_all ? index_in(text, "_EP") : UNKNOWN;
    return (struct rank){index, UNKNOWN};
}

bool qs_rank_update(void)
{
    char text[sizeof title];
    read_title(text);
    struct rank now = in_torch;
    if (!now.world_size)
        now = rank_by_title(text);
    bool changed =
        now.rank != known.rank || now.world_size != known.world_size || strcmp(text, title) != 0;
    known = now;
    memcpy(title, text, strlen(text) + 1);
    return changed;
}

int qs_rank(void)
{
    return known.rank;
}

void qs_put_process(struct qs_line *line)
{
    if (known.rank == UNKNOWN)
        qs_put(line, "pid %d", getpid());
    else
        qs_put(line, "rank %d", known.rank);
}

void qs_put_rank_json(struct qs_line *line)
{
    if (known.rank != UNKNOWN)
        qs_put_json_integer(line, "rank", known.rank);
    if (known.world_size != UNKNOWN)
        qs_put_json_integer(line, "world_size", known.world_size);
    if (title[0])
        qs_put_json_field(line, "title", title);
}

void qs_rank_forget(void)
{
    in_torch = (struct rank){0, 0};
}
