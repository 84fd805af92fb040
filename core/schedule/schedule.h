/* Decides where the checks of some captured ops go. The ops follow one another with nothing in
 * between. Point N lies in front of op N, and the last point behind them all. */
#pragma once

#include "core/plan/launches.h"
#include "core/schedule/accesses.h"
#include "core/schedule/costs.h"

struct qs_checks_of_op {
    struct qs_plan plan;
    struct qs_job_reads reads;
};

struct qs_scheduled_op {
    struct qs_ranges writes;
    struct qs_checks_of_op *checks; /* null if it has none */
    enum qs_op_kind kind;
    float hides; /* so much of a check's latency */
};

/* It starts once the ops in front of point `start` and the launch before it have ended. The op
 * behind point `join` waits for it. */
struct qs_scheduled_launch {
    int start, join;
    bool is_last;
    struct qs_long_list argument;
};

struct qs_schedule {
    struct qs_scheduled_op *const *ops;
    int op_count;
    uint32_t full_grid;
    bool may_fork;
    bool is_fixed; /* each job has a launch of its own, which the next op waits for */
    /* Called for each launch, in order. Returns false to give up. */
    bool (*add)(void *context, struct qs_scheduled_launch *launch);
    void *context;
};

/* False if `add` gave up, or memory is short. */
bool qs_schedule_checks(const struct qs_schedule *schedule);
