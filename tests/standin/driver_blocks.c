/* Runs a check kernel of the stand-in driver. Each block is a coroutine that runs until it ends or
 * waits for another. They start in a random order, so a job's scan may well run before the jobs in
 * front of it have had any effect, as on a GPU. */
#include <sys/mman.h>
#include <ucontext.h>

#include "driver.h"

static void switch_block(void);
static void trigger(void);
#define qs_yield switch_block
#define qs_let_next_start trigger
#include "device/run.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define NEW_FIBER() __tsan_create_fiber(0)
#define OWN_FIBER() __tsan_get_current_fiber()
#define SWITCH_FIBER(fiber) __tsan_switch_to_fiber(fiber, 0)
#else
#define NEW_FIBER() NULL
#define OWN_FIBER() NULL
#define SWITCH_FIBER(fiber) (void)(fiber)
#endif

enum { STACK_BYTES = 256 << 10 };

struct runner {
    ucontext_t context;
    void *fiber;
    uint32_t block;
    bool is_busy, has_triggered;
};

/* The driver's lock guards these. A runner takes one block after another, and is kept for ever. */
static struct runner *runners[QS_MAX_BLOCKS + 1], *running, caller;
static const struct qs_job_list *list;
static uint32_t untriggered;

static void switch_to(struct runner *from, struct runner *to)
{
    volatile bool is_back = false;
    getcontext(&from->context);
    if (is_back)
        return;
    is_back = true;
    running = to;
    SWITCH_FIBER(to->fiber);
    setcontext(&to->context);
}

static void switch_block(void)
{
    switch_to(running, &caller);
}

static void trigger(void)
{
    untriggered -= !running->has_triggered;
    running->has_triggered = true;
    switch_block();
}

static void run_blocks(void)
{
    for (;;) {
        qs_run_block(list, running->block);
        running->is_busy = false;
        trigger();
    }
}

static struct runner *new_runner(void)
{
    struct runner *runner = mmap(NULL, sizeof *runner + STACK_BYTES, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (runner == MAP_FAILED)
        abort();
    getcontext(&runner->context);
    runner->context.uc_stack = (stack_t){runner + 1, .ss_size = STACK_BYTES};
    makecontext(&runner->context, run_blocks, 0);
    runner->fiber = NEW_FIBER();
    return runner;
}

/* The runners that wait come first. Returns how many of them there are afterwards. */
static uint32_t resume(uint32_t number, uint32_t waiting)
{
    struct runner *runner = runners[number];
    switch_to(&caller, runner);
    if (runner->is_busy)
        return waiting;
    runners[number] = runners[waiting - 1];
    runners[waiting - 1] = runner;
    return waiting - 1;
}

void standin_run_kernel(const struct qs_job_list *argument, void (*let_next_start)(void))
{
    list = argument;
    untriggered = list->blocks;
    caller.fiber = OWN_FIBER();
    uint32_t blocks = list->blocks, first = standin_pick(blocks), waiting = 0;
    bool backwards = standin_pick(2);
    for (uint32_t started = 0; started < blocks || waiting;) {
        if (!untriggered) {
            untriggered = UINT32_MAX;
            let_next_start();
        }
        if (waiting)
            waiting = resume(standin_pick(waiting), waiting);
        if (started == blocks)
            continue;
        struct runner *runner = runners[waiting] ? runners[waiting] : new_runner();
        runners[waiting] = runner;
        runner->block = (first + (backwards ? blocks - started : started)) % blocks;
        runner->is_busy = true;
        runner->has_triggered = false;
        started++;
        waiting = resume(waiting, waiting + 1);
    }
}
