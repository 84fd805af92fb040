/* The leases on a context's scratch slots. */
#include "shim/exec/scratch.h"

#include <search.h>

#include "base/runtime.h"
#include "shim/dump/saved_calls.h"

static int compare(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct qs_holder));
}

static void shelve(struct qs_lease *lease)
{
    if (lease->pool->last_used == lease)
        lease->pool->last_used = NULL;
    lease->next_returned = lease->pool->returned;
    lease->pool->returned = lease;
}

/* Called on a driver thread, where no CUDA call is allowed. */
static void CUDA_CB end_lease(void *user_data)
{
    struct qs_lease *lease = user_data;
    pthread_mutex_lock(&qs_tables_lock);
    tdelete(lease, &lease->pool->leases, compare);
    qs_saved_calls_drop(&lease->calls);
    lease->pool->graphs--;
    shelve(lease);
    pthread_mutex_unlock(&qs_tables_lock);
}

static struct qs_lease *begin_lease(struct qs_scratch_pool *pool, const struct qs_holder *holder)
{
    struct qs_lease *lease = pool->returned;
    if (lease) {
        pool->returned = lease->next_returned;
    } else {
        lease = pool->slots_used < QS_SCRATCH_SLOTS ? calloc(1, sizeof *lease) : NULL;
        if (!lease)
            return NULL;
        lease->pool = pool;
        lease->slot = &pool->slots[pool->slots_used++];
    }
    lease->holder = *holder;
    if (tsearch(lease, &pool->leases, compare))
        return lease;
    shelve(lease);
    return NULL;
}

static struct qs_lease *find_lease(const struct qs_scratch_pool *pool,
                                   const struct qs_holder *holder)
{
    if (pool->last_used && compare(holder, pool->last_used) == 0)
        return pool->last_used;
    struct qs_lease **found = tfind(holder, &pool->leases, compare);
    return found ? *found : NULL;
}

/* If the graph will not hold the object, it is never released and the slot stays taken. */
static void tie_to_graph(struct qs_lease *lease, CUgraph graph)
{
    lease->pool->graphs++;
    CUuserObject object;
    if (QS_ASK(cuUserObjectCreate, &object, lease, end_lease, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC))
        QS_ASK(cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
}

struct qs_lease *qs_scratch_for(struct qs_scratch_pool *pool, CUstream stream, CUgraph graph,
                                uint64_t capture_id)
{
    struct qs_holder holder = {pthread_self(), (uintptr_t)stream, graph ? capture_id + 1 : 0};
    pthread_mutex_lock(&qs_tables_lock);
    struct qs_lease *held = find_lease(pool, &holder);
    struct qs_lease *lease = held ? held : begin_lease(pool, &holder);
    pool->last_used = lease;
    pthread_mutex_unlock(&qs_tables_lock);
    if (!lease)
        return NULL;
    if (!held && graph)
        tie_to_graph(lease, graph);
    return lease;
}
