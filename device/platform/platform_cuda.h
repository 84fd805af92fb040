/* The platform of platform.h, on the GPU. */
#pragma once

#define QS_INLINE static __device__ __forceinline__
/* Out of line, so that the slow path takes no room in the clean path's instruction stream. */
#define QS_COLD static __device__ __noinline__
#define QS_UNROLL _Pragma("unroll")
#define QS_ROLLED _Pragma("unroll 1")
#define QS_FOR_THREADS(thread) for (uint32_t thread = threadIdx.x, once = 1; once; once = 0)
#define QS_LANES(wanted) (wanted)
#define QS_IN_BLOCK __shared__
#define QS_SHARED(lvalue) (*(volatile __typeof__(lvalue) *)&(lvalue))
#define QS_COPY_SHARED(to, from) (*(to) = *(from))
#define QS_COPY_BUT_FIRST_WORD QS_COPY_SHARED

/* Puts the code under a condition in front of the code for the other case. NVRTC ignores
 * __builtin_expect there, and places the case in which two values are equal last. */
QS_INLINE bool qs_comes_first(bool condition)
{
    uint32_t hidden;
    asm("mov.u32 %0, %1;" : "=r"(hidden) : "r"((uint32_t)condition));
    return hidden != 0;
}

QS_INLINE bool qs_leads_block(void)
{
    return threadIdx.x == 0;
}

/* A barrier: every thread of the block must reach it. */
QS_INLINE bool qs_any_in_block(bool value)
{
    return __syncthreads_or(value);
}

/* A barrier that hands the leader's value to every thread. */
QS_INLINE uint32_t qs_from_leader(uint32_t value)
{
    __shared__ uint32_t slot;
    __syncthreads();
    if (qs_leads_block())
        slot = value;
    __syncthreads();
    return slot;
}

/* A barrier. */
QS_INLINE uint32_t qs_max_in_block(uint32_t value)
{
    __shared__ uint32_t maximum;
    __syncthreads();
    if (qs_leads_block())
        maximum = 0;
    __syncthreads();
    atomicMax(&maximum, value);
    __syncthreads();
    return maximum;
}

/* A barrier. The order of the sum is fixed. */
template <typename Number> QS_INLINE Number qs_sum_in_block(Number value)
{
    __shared__ Number warps[QS_THREADS / 32];
    for (int distance = 16; distance > 0; distance /= 2)
        value += __shfl_xor_sync(~0U, value, distance);
    __syncthreads();
    if (threadIdx.x % 32 == 0)
        warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = 0;
    for (Number part : warps)
        value += part;
    return value;
}

QS_INLINE bool qs_any_in_warp(bool value)
{
    return __any_sync(~0U, value);
}

/* Of `lanes` neighbouring threads, a power of two, which must all reach it. */
QS_INLINE uint32_t qs_max_in_lanes(uint32_t value, uint32_t lanes)
{
    uint32_t mask = ~0U >> (32 - lanes) << (threadIdx.x % 32 & (0 - lanes));
    return lanes > 1 ? __reduce_max_sync(mask, value) : value;
}

/* Leaves the warp's sum and maximum in the one thread for which it returns true. */
QS_INLINE bool qs_reduce_warp(uint64_t *sum, uint64_t *maximum)
{
    for (int distance = 16; distance > 0; distance /= 2) {
        *sum += __shfl_xor_sync(~0U, *sum, distance);
        *maximum = max(*maximum, __shfl_xor_sync(~0U, *maximum, distance));
    }
    return threadIdx.x % 32 == 0;
}

QS_INLINE struct qs_chunk qs_load_chunk(const uint8_t *aligned)
{
    uint4 value = __ldcg((const uint4 *)aligned);
    return {{value.x, value.y, value.z, value.w}};
}

QS_INLINE uint32_t qs_load_word(const uint8_t *aligned)
{
    return __ldcg((const uint32_t *)aligned);
}

QS_INLINE void qs_store_chunk(uint8_t *aligned, struct qs_chunk chunk)
{
    *(uint4 *)aligned = make_uint4(chunk.word[0], chunk.word[1], chunk.word[2], chunk.word[3]);
}

QS_INLINE void qs_prefetch(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

QS_INLINE uint32_t qs_bits_set(uint32_t word)
{
    return __popc(word);
}

#if __CUDA_ARCH__ >= 890
#define QS_CONVERTS_E4M3
/* Of the low byte. */
QS_INLINE float qs_convert_e4m3(uint32_t code)
{
    float value;
    asm("{ .reg .b32 pair; .reg .b16 low, high; cvt.rn.f16x2.e4m3x2 pair, %1;"
        "mov.b32 {low, high}, pair; cvt.f32.f16 %0, low; }"
        : "=f"(value)
        : "h"((uint16_t)code));
    return value;
}
#endif

QS_INLINE uint32_t qs_add(uint32_t *counter, uint32_t amount)
{
    return atomicAdd(counter, amount);
}

QS_INLINE uint64_t qs_add(uint64_t *counter, uint64_t amount)
{
    return atomicAdd((unsigned long long *)counter, amount);
}

QS_INLINE void qs_add_float(float *sum, float amount)
{
    atomicAdd(sum, amount);
}

QS_INLINE void qs_or32(uint32_t *bits, uint32_t more)
{
    atomicOr(bits, more);
}

QS_INLINE void qs_or64(uint64_t *bits, uint64_t more)
{
    atomicOr((unsigned long long *)bits, more);
}

QS_INLINE void qs_raise(uint32_t *maximum, uint32_t value)
{
    atomicMax(maximum, value);
}

QS_INLINE void qs_raise(uint64_t *maximum, uint64_t value)
{
    atomicMax((unsigned long long *)maximum, value);
}

QS_INLINE bool qs_swap_if32(uint32_t *word, uint32_t expected, uint32_t value)
{
    return atomicCAS(word, expected, value) == expected;
}

/* Does nothing unless this is a programmatic launch, which may start before the op ends. */
QS_INLINE void qs_wait_for_op(void)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Once all blocks have called it or ended, a programmatic launch behind this one may start. */
QS_INLINE void qs_let_next_start(void)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

QS_INLINE void qs_fence(void)
{
    /* All that a count of arrivals needs, and much cheaper than __threadfence. */
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

QS_INLINE void qs_fence_to_host(void)
{
    __threadfence_system();
}

QS_INLINE uint64_t qs_nanoseconds(void)
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* Between two looks at a word that another block will write. A look takes long enough. */
QS_INLINE void qs_yield(void)
{
}

QS_INLINE void qs_pause(void)
{
    __nanosleep(100000);
}

QS_INLINE void qs_stop(void)
{
    __trap();
}
