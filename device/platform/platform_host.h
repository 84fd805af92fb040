/* The platform of platform.h, on the host. */
#pragma once

#include <stdlib.h>
#include <string.h>
#include <time.h>

#define QS_INLINE static inline
#define QS_COLD static __attribute__((noinline, unused))
#define QS_UNROLL
#define QS_ROLLED
#define QS_FOR_THREADS(thread) for (uint32_t thread = 0; (thread) < QS_THREADS; (thread)++)
#define QS_LANES(wanted) 1U
#define QS_IN_BLOCK
#define QS_SHARED(lvalue) (*(__typeof__(lvalue) _Atomic *)&(lvalue))
#define QS_COPY_SHARED(to, from) qs_copy_shared(to, from, sizeof *(to))
#define QS_COPY_BUT_FIRST_WORD(to, from)                                                           \
    memcpy((char *)(to) + 4, (const char *)(from) + 4, sizeof *(to)-4)

#define qs_comes_first(condition) (condition)

QS_INLINE bool qs_leads_block(void)
{
    return true;
}

QS_INLINE bool qs_any_in_block(bool value)
{
    return value;
}

/* One thread has done the work of them all, so its value is already the result. */
#define qs_from_leader(value) (value)
#define qs_max_in_block(value) (value)
#define qs_sum_in_block(value) (value)
#define qs_max_in_lanes(value, lanes) (value)
#define qs_any_in_warp(value) (value)

QS_INLINE bool qs_reduce_warp(const uint64_t *sum, const uint64_t *maximum)
{
    (void)sum;
    (void)maximum;
    return true;
}

QS_INLINE struct qs_chunk qs_load_chunk(const uint8_t *aligned)
{
    struct qs_chunk chunk;
    memcpy(&chunk, aligned, sizeof chunk);
    return chunk;
}

QS_INLINE uint32_t qs_load_word(const uint8_t *aligned)
{
    uint32_t word;
    memcpy(&word, aligned, sizeof word);
    return word;
}

QS_INLINE void qs_store_chunk(uint8_t *aligned, struct qs_chunk chunk)
{
    memcpy(aligned, &chunk, sizeof chunk);
}

QS_INLINE void qs_prefetch(const void *address)
{
    (void)address;
}

QS_INLINE uint32_t qs_bits_set(uint32_t word)
{
    return __builtin_popcount(word);
}

/* These two take 32-bit and 64-bit words alike. */
#define qs_add(counter, amount) __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED)
#define qs_raise(maximum, value)                                                                   \
    do {                                                                                           \
        __typeof__(*(maximum)) seen = 0, wanted = (value);                                         \
        while (seen < wanted &&                                                                    \
               !__atomic_compare_exchange_n(maximum, &seen, wanted, true, __ATOMIC_RELAXED,        \
                                            __ATOMIC_RELAXED)) {                                   \
        }                                                                                          \
    } while (0)

/* The blocks of a call run one after the other. */
QS_INLINE void qs_add_float(float *sum, float amount)
{
    *sum += amount;
}

#define qs_or32(bits, more) ((void)__atomic_fetch_or(bits, more, __ATOMIC_RELAXED))
#define qs_or64 qs_or32

QS_INLINE bool qs_swap_if32(uint32_t *word, uint32_t expected, uint32_t value)
{
    return __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_RELAXED,
                                       __ATOMIC_RELAXED);
}

QS_INLINE void qs_copy_shared(void *to, const void *from, size_t size)
{
    for (size_t i = 0; i < size; i++)
        __atomic_store_n((char *)to + i, __atomic_load_n((const char *)from + i, __ATOMIC_RELAXED),
                         __ATOMIC_RELAXED);
}

QS_INLINE void qs_wait_for_op(void)
{
}

/* A runner that lets other kernels start defines this. */
#ifndef qs_let_next_start
#define qs_let_next_start() ((void)0)
#endif

QS_INLINE void qs_fence(void)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

QS_INLINE void qs_fence_to_host(void)
{
    qs_fence();
}

QS_INLINE uint64_t qs_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

/* A runner whose blocks wait for each other defines this, to switch between them. */
#ifndef qs_yield
#define qs_yield() ((void)0)
#endif

QS_INLINE void qs_pause(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}

QS_INLINE void qs_stop(void)
{
    abort();
}
