/* Where a check that has found an error and the reporter make a dump together, in host memory that
 * the GPU maps. The reporter knows the operands and the suppressions, and lists what to copy. The
 * check makes the copies, while its stream stands still and the operands are as the op had them. */
#pragma once

#include "device/protocol/state.h"

enum { QS_DUMP_BYTES = 64 << 20, QS_MAX_COPIES = 1 << 15 };

/* How long a check waits for a list of copies, and the reporter for its copies. */
#define QS_DUMP_PATIENCE_NS 2000000000U
#define QS_DUMP_FILLING_NS 5000000000U

/* For a slow disk: a trap or an exit would take the process, and the file that it is writing. */
#define QS_DUMP_WRITING_NS 60000000000U

struct qs_copy {
    const uint8_t *from;
    uint32_t to, bytes; /* in the dump buffer's `bytes` */
};

enum qs_dump_state { QS_DUMP_OPEN, QS_DUMP_COPYING, QS_DUMP_WRITING, QS_DUMP_CLOSED };

/* What the checks knew of a call that is in none of its arguments. */
struct qs_device_snapshot {
    float kv_used[QS_SIDE_COUNT + 1][QS_HEADS_COMPARED]; /* the sides, then the queries' */
    float kv_written[QS_Q_SIDE][QS_HEADS_COMPARED];
    uint8_t kv_kinds[QS_SIDE_COUNT + 1];
    bool has_kv_scales, after_op;
    uint32_t batch_rows; /* that `live` labels; 0 if no KV write has */
};

struct qs_dump_buffer {
    uint8_t bytes[QS_DUMP_BYTES];

    /* Written by the reporter. */
    uint64_t call;  /* whose check is to make the copies */
    uint32_t state; /* enum qs_dump_state */
    uint32_t ordered, copy_count;
    struct qs_copy copies[QS_MAX_COPIES];

    /* Written by that check. */
    uint32_t filled;
    struct qs_device_snapshot seen;
    bool live[QS_MAX_BATCH_ROWS];
};
