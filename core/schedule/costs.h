/* What checks cost a graph, in microseconds on an H100. The figures here and in costs.c are fitted
 * together, to the replays of vLLM's and SGLang's per-channel, block-scaled and MoE models at 1 to
 * 128 rows. Only the choice among schedules rests on them: every schedule is safe. */
#pragma once

#include "core/plan/job_plan.h"

/* What a launch costs even if it is hidden. */
#define QS_FORK_AND_JOIN 0.05F
#define QS_LAUNCH_LATENCY 2.61F

/* The calls of a launch compete for the few multiprocessors that an op leaves free. */
#define QS_SEVERAL_CALLS 1.0F

/* A check that holds a multiprocessor as FlashAttention 3 starts makes it take a second wave. */
#define QS_LATE_FOR_ATTENTION 4.55F

/* How long it takes for an activation to leave L2. */
#define QS_L2_LIFETIME 8.0F

/* Activations that take longer to read than this cost the same anywhere, unless they are in L2. */
#define QS_LONGEST_DEFERRED_SCAN 4.0F

/* How much of a check's latency an op hides. `call` is null for an op that has no checks. */
float qs_time_hidden_by(const struct qs_call *call, const struct qs_plan *plan);

/* What a job adds to its launch's latency, besides the time that its activations take to read. */
float qs_job_latency(const struct qs_job_header *header, bool opens);

float qs_time_to_read_activations(const struct qs_job *job, bool opens);
