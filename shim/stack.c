/* Runs the shim on a spare stack in threads whose own stack is too small for it. */
#include "shim/stack.h"

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* A checked call and its report use about half of NEEDED_BYTES. The real op runs on the spare stack
 * too, hence its size. */
enum { NEEDED_BYTES = 128 << 10, SPARE_BYTES = 512 << 10, GUARD_BYTES = 64 << 10 };

/* In stack_switch.S. */
void qs_call_on_stack(void *context, void (*run)(void *), void *top);

static _Thread_local struct {
    uintptr_t lowest; /* 0 until it is known */
    char *spare;
} stack;

static pthread_key_t spare_key;

static void free_spare(void *spare)
{
    munmap(spare, GUARD_BYTES + SPARE_BYTES);
    stack.spare = NULL;
}

static void make_key(void)
{
    pthread_key_create(&spare_key, free_spare);
}

/* The main thread's stack grows on demand, and asking for its size would read /proc/self/maps. */
static uintptr_t find_lowest(void)
{
    pthread_attr_t attributes;
    void *lowest = NULL;
    size_t size;
    if (gettid() != getpid() && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
    }
    return lowest ? (uintptr_t)lowest : 1;
}

static char *map_spare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    char *spare = mmap(NULL, GUARD_BYTES + SPARE_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (spare == MAP_FAILED)
        return NULL;
    mprotect(spare, GUARD_BYTES, PROT_NONE);
    pthread_once(&once, make_key);
    pthread_setspecific(spare_key, spare);
    return spare;
}

/* The spare stack may lie just above the thread's own, and a fiber's stack may lie anywhere. */
static bool is_short(uintptr_t frame)
{
    return frame - stack.lowest < NEEDED_BYTES &&
           (!stack.spare || frame - (uintptr_t)stack.spare >= GUARD_BYTES + SPARE_BYTES);
}

void qs_with_stack(void (*run)(void *), void *context)
{
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
    if (!stack.lowest || (is_short(frame) && !stack.spare)) {
        int host_errno = errno;
        stack.lowest = stack.lowest ? stack.lowest : find_lowest();
        stack.spare = is_short(frame) ? map_spare() : NULL;
        errno = host_errno;
    }
    if (stack.spare && is_short(frame))
        qs_call_on_stack(context, run, stack.spare + GUARD_BYTES + SPARE_BYTES);
    else
        run(context);
}
