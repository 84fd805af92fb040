/* The sequence that every hook runs around the real function: describe the call, check what the op
 * reads, forward it, check what it wrote. Nothing here changes errno. */
#pragma once

#include "shim/exec/executor.h"
#include "shim/rules/writes.h"

struct qs_hook {
    void *context; /* passed to each function below */
    /* Fills in the call. Returns QS_CHECKED, or the reason why the call is only counted. A call
     * whose op is left null is not counted either. */
    enum qs_outcome (*describe)(void *context, struct qs_call *call);
    /* Calls the real function, and returns whether that succeeded. Null if there is none. */
    bool (*forward)(void *context);
    /* Optional: updates a described call with what is only known once the op has returned. */
    void (*describe_results)(void *context, struct qs_call *call);
    /* Optional, for a function that is not checked, and called only during a capture. One finds
     * what it writes and its stream, the other adds what the op has returned. False
     * leaves the writes unknown. */
    bool (*describe_writes)(void *context, struct qs_unchecked_writes *writes);
    bool (*describe_result_writes)(void *context, struct qs_unchecked_writes *writes);
    bool allocates_nothing; /* the op has no temporaries in the memory of the host's tensors */
    /* Set by qs_intercept. */
    struct qs_pending_call *pending;
    struct qs_writes *outer_writes;
};

/* False at level off, and inside a call that an outer hook is checking. */
bool qs_should_check(void);

/* Always calls `forward` once. If qs_should_check(), the rest runs too, on a large enough stack. */
void qs_intercept(struct qs_hook *hook);

/* Ends the call as failed. A `forward` that can throw calls this from a cleanup handler. The
 * handler cannot be in qs_intercept, since only the torch hook has an unwinder to run one with. */
void qs_intercept_unwind(struct qs_hook *hook);

/* Whether the thread's last call had a `prepares` rule, which covers the next launch. Asking clears
 * the answer. */
bool qs_launch_is_prepared(void);

/* Starts the reporter if checking has stopped, so that there is a summary even when the failure
 * kept every call from being counted. */
void qs_report_if_stopped(void);
