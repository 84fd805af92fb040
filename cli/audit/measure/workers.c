/* Items are taken in order, so a disk sees nearly sequential reads. */
#include "cli/audit/measure/workers.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "cli/util/terminal.h"
#include "device/platform/platform.h"

enum { BAR_WIDTH = 30, REDRAW_NANOSECONDS = 100000000 };

struct pool {
    struct qs_work work;
    uint64_t next, done;
    uint64_t drawn_at;
};

static void draw(struct pool *pool, uint64_t done)
{
    uint64_t now = qs_nanoseconds();
    if (now - pool->drawn_at < REDRAW_NANOSECONDS)
        return;
    pool->drawn_at = now;
    double share = (double)done / (double)pool->work.bytes;
    char bar[BAR_WIDTH + 1] = "";
    memset(bar, '#', (size_t)(share * BAR_WIDTH));
    fprintf(stderr, "\r[%-*s] %3.0f%% of %.1f GB", BAR_WIDTH, bar, 100 * share,
            (double)pool->work.bytes / 1e9);
}

static void take_items(struct pool *pool, bool draws)
{
    uint8_t *buffer = qs_need(aligned_alloc(64, QS_BUFFER_BYTES));
    for (uint64_t item; (item = qs_add64(&pool->next, 1)) < pool->work.items;) {
        uint64_t done = qs_add64(&pool->done, pool->work.run(pool->work.context, item, buffer));
        if (draws)
            draw(pool, done);
    }
    free(buffer);
}

static void *help(void *pool)
{
    take_items(pool, false);
    return NULL;
}

void qs_work_through(struct qs_work work)
{
    struct pool pool = {.work = work};
    bool draws = work.bytes && isatty(STDERR_FILENO);
    if (draws)
        draw(&pool, 0);
    cpu_set_t cores;
    size_t wanted = sched_getaffinity(0, sizeof cores, &cores) ? CPU_SETSIZE : CPU_COUNT(&cores);
    pthread_t helpers[CPU_SETSIZE];
    size_t started = 0;
    while (started + 1 < wanted && started + 1 < work.items &&
           pthread_create(&helpers[started], NULL, help, &pool) == 0)
        started++;
    take_items(&pool, draws);
    while (started)
        pthread_join(helpers[--started], NULL);
    if (draws)
        fputs("\r\033[K", stderr);
}
