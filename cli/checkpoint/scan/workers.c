/* Runs a loop on a pool of threads. Items are taken in order, so reads are nearly sequential.
 * */
#include "cli/checkpoint/scan/workers.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "cli/util/terminal.h"
#include "device/platform/platform.h"

enum { BAR_WIDTH = 30, REDRAW_NANOSECONDS = 100000000 };

struct pool {
    struct qs_parallel_loop loop;
    uint64_t next, done;
    uint64_t drawn_at;
};

static void draw(struct pool *pool, uint64_t done)
{
    uint64_t now = qs_nanoseconds();
    if (now - pool->drawn_at < REDRAW_NANOSECONDS)
        return;
    pool->drawn_at = now;
    double share = (double)done / (double)pool->loop.bytes;
    char bar[BAR_WIDTH + 1] = "";
    memset(bar, '#', (size_t)(share * BAR_WIDTH));
    fprintf(stderr, "\r[%-*s] %3.0f%% of %.1f GB", BAR_WIDTH, bar, 100 * share,
            (double)pool->loop.bytes / 1e9);
}

static void take_items(struct pool *pool, bool draws)
{
    QS_AUTO uint8_t *buffer = qs_need(aligned_alloc(64, QS_BUFFER_BYTES));
    for (uint64_t item; (item = qs_add(&pool->next, 1)) < pool->loop.items;) {
        uint64_t done = qs_add(&pool->done, pool->loop.run(pool->loop.context, item, buffer));
        if (draws)
            draw(pool, done);
    }
}

static void *help(void *pool)
{
    take_items(pool, false);
    return NULL;
}

void qs_run_parallel(struct qs_parallel_loop loop)
{
    struct pool pool = {.loop = loop};
    bool draws = loop.bytes && isatty(STDERR_FILENO);
    if (draws)
        draw(&pool, 0);
    cpu_set_t cores;
    size_t wanted = sched_getaffinity(0, sizeof cores, &cores) ? CPU_SETSIZE : CPU_COUNT(&cores);
    if (loop.most_threads && wanted > loop.most_threads)
        wanted = loop.most_threads;
    pthread_t helpers[CPU_SETSIZE];
    size_t started = 0;
    while (started + 1 < wanted && started + 1 < loop.items &&
           pthread_create(&helpers[started], NULL, help, &pool) == 0)
        started++;
    take_items(&pool, draws);
    while (started)
        pthread_join(helpers[--started], NULL);
    if (draws)
        fputs("\r\033[K", stderr);
}
