/* Hands out a context's scratch. Calls that one thread makes on one stream, eagerly or within one
 * capture, are ordered among themselves, so they share a slot. */
#pragma once

#include "device/protocol/state.h"
#include "shim/exec/driver.h"

enum { QS_SCRATCH_SLOTS = 15000 };

/* All zeros but for `slots` is an empty pool. */
struct qs_scratch_pool {
    struct qs_scratch *slots; /* a device address */
    uint32_t slots_used;
    _Atomic uint32_t graphs; /* that hold a lease, once for each of their streams */
    void *leases;
    struct qs_lease *returned;
    struct qs_lease *last_used; /* spares most calls a search among thousands of graphs */
};

struct qs_holder {
    uint64_t thread, stream;
    uint64_t capture; /* its id plus one, or 0 outside a capture */
};

struct qs_lease {
    struct qs_holder holder;
    struct qs_scratch_pool *pool;
    struct qs_scratch *slot;
    struct qs_kept_call *calls; /* of a capture, for a dump */
    struct qs_lease *next_returned;
};

/* `graph` is null outside a capture. A capture's slot comes back when its graph and every copy and
 * executable made from it are gone. Returns null if there is none left. */
struct qs_lease *qs_scratch_for(struct qs_scratch_pool *pool, CUstream stream, CUgraph graph,
                                uint64_t capture_id);
