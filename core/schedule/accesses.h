/* What a captured op may write, and what its checks read. */
#pragma once

#include "core/plan/job_plan.h"
#include "core/schedule/ranges.h"

/* The memory that the thread's op may write, gathered while it is being captured. */
struct qs_writes {
    struct qs_ranges ranges;
    bool is_known; /* a hook has been through all the op's arguments */
};

/* Null unless the thread is in a hooked call while some stream is capturing. */
extern _Thread_local struct qs_writes *qs_writes_of_op;

/* For each block that the framework's allocator hands out. */
void qs_note_allocation(const void *block, int64_t bytes);

/* If not, an op that may allocate may write anywhere. */
bool qs_sees_allocations(void);

/* False unless `data` is the block that the allocator has handed out last, and to this thread. No
 * other tensor can then begin there and reach past it. */
bool qs_add_newest_block(struct qs_ranges *ranges, const void *data);

enum {
    QS_MAX_READS = 3 * QS_MAX_OPERANDS + 2 * QS_MAX_ROW_LISTS + QS_SIDE_COUNT * QS_FACTOR_TENSORS +
                   QS_MAX_QUANTIZATIONS
};

/* The tensors that a rule says the op reads: its inputs, and the lists and scales that go with
 * them. */
struct qs_reads {
    int count;
    struct qs_read {
        const void *data;
        struct qs_extent extent;
        int operand; /* of the call, or QS_NO_OPERAND */
    } reads[QS_MAX_READS];
};

void qs_list_reads(const struct qs_call *call, struct qs_reads *reads);

/* With the call's outputs, or all of memory unless they are known. */
struct qs_ranges qs_all_writes(const struct qs_writes *writes, const struct qs_call *call);

/* What each job of a call may read, on its slow path too. */
struct qs_job_reads {
    struct qs_ranges pre_op, post_op;
    /* What the post-op job reads as well, unless it is told that it outlives its inputs. */
    struct qs_ranges inputs;
};

/* `arguments` holds at least all of the op's tensors that the rule does not say it reads. */
void qs_find_job_reads(const struct qs_call *call, const struct qs_plan *plan,
                       const struct qs_ranges *arguments, struct qs_job_reads *reads);
