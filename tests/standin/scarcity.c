/* A preloaded library that refuses one of the shim's requests for memory or a thread: the one whose
 * number is in STANDIN_REFUSE. Only the first two requests along each path of calls are numbered,
 * since the built-in rules alone make thousands. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <search.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { DEPTH = 4, MAX_PATHS = 1024, NUMBERED_PER_PATH = 2 };

/* dlsym allocates, so these two are reached by glibc's other names for them. */
void *libc_malloc(size_t size) __asm__("__libc_malloc");
void *libc_calloc(size_t count, size_t size) __asm__("__libc_calloc");

__attribute__((noinline)) static bool refuses(const char *name, const void *caller)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct {
        void *frames[DEPTH];
        int requests;
    } paths[MAX_PATHS];
    static long numbered;
    Dl_info from;
    const char *chosen = getenv("STANDIN_REFUSE");
    if (!chosen || !dladdr(caller, &from) || !strstr(from.dli_fname, "libquantsan"))
        return false;
    void *frames[DEPTH] = {0};
    backtrace(frames, DEPTH);

    pthread_mutex_lock(&lock);
    int i = 0;
    while (paths[i].requests && memcmp(paths[i].frames, frames, sizeof frames) != 0)
        if (++i == MAX_PATHS)
            abort();
    memcpy(paths[i].frames, frames, sizeof frames);
    bool is_chosen =
        ++paths[i].requests <= NUMBERED_PER_PATH && ++numbered == strtol(chosen, NULL, 10);
    pthread_mutex_unlock(&lock);
    if (is_chosen) {
        dprintf(2, "failing %s\n", name);
        errno = ENOMEM;
    }
    return is_chosen;
}

#define REFUSES() refuses(__func__, __builtin_return_address(0))
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

void *malloc(size_t size)
{
    return REFUSES() ? NULL : libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    return REFUSES() ? NULL : libc_calloc(nmemb, size);
}

void *reallocarray(void *ptr, size_t nmemb, size_t size)
{
    return REFUSES() ? NULL : NEXT(reallocarray)(ptr, nmemb, size);
}

char *strdup(const char *s)
{
    return REFUSES() ? NULL : NEXT(strdup)(s);
}

char *strndup(const char *string, size_t n)
{
    return REFUSES() ? NULL : NEXT(strndup)(string, n);
}

void *tsearch(const void *key, void **rootp, __compar_fn_t compar)
{
    void *found = tfind(key, rootp, compar);
    return found || REFUSES() ? found : NEXT(tsearch)(key, rootp, compar);
}

void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    return REFUSES() ? MAP_FAILED : NEXT(mmap)(addr, len, prot, flags, fd, offset);
}

FILE *fopen(const char *filename, const char *modes)
{
    return REFUSES() ? NULL : NEXT(fopen)(filename, modes);
}

DIR *opendir(const char *name)
{
    return REFUSES() ? NULL : NEXT(opendir)(name);
}

ssize_t getdelim(char **lineptr, size_t *n, int delimiter, FILE *stream)
{
    return REFUSES() ? -1 : NEXT(getdelim)(lineptr, n, delimiter, stream);
}

int pthread_create(pthread_t *newthread, const pthread_attr_t *attr, void *(*start_routine)(void *),
                   void *arg)
{
    return REFUSES() ? EAGAIN : NEXT(pthread_create)(newthread, attr, start_routine, arg);
}
