/* The table of ops. It is searched at registration, never per call. */
#include "shim/hooks/torch/ops.h"

#include <stdlib.h>
#include <string.h>

#include "base/runtime.h"

_Thread_local bool qs_torch_forwards_stable_kernel;

static struct qs_torch_op *ops[QS_TORCH_ABI_COUNT];

/* An implicit composite also runs in tracing, on tensors that name a device and have no memory. */
bool qs_torch_key_computes(const char *key)
{
    return key && (strcmp(key, "CUDA") == 0 || strcmp(key, "CPU") == 0 ||
                   strcmp(key, "CompositeExplicitAutograd") == 0);
}

struct qs_torch_op *qs_torch_op_named(enum qs_torch_abi abi, const char *space, const char *text)
{
    char name[QS_MAX_OP_NAME] = "";
    qs_torch_op_name(text, name, sizeof name);
    /* Two names that were cut to the same text must not share a schema. */
    if (strlen(name) == sizeof name - 1)
        return NULL;
    size_t space_size = strlen(space) + 1;
    pthread_mutex_lock(&qs_tables_lock);
    struct qs_torch_op *op = ops[abi];
    while (op && (strcmp(op->name, name) != 0 || strcmp(op->space, space) != 0))
        op = op->next;
    if (!op && (op = calloc(1, sizeof *op + space_size))) {
        memcpy(op->space, space, space_size);
        memcpy(op->name, name, sizeof name);
        op->next = ops[abi];
        ops[abi] = op;
    }
    pthread_mutex_unlock(&qs_tables_lock);
    return op;
}

void qs_torch_add_schema(enum qs_torch_abi abi, const char *space, const char *text)
{
    struct qs_torch_op *op = qs_torch_op_named(abi, space, text);
    if (!op)
        return;
    const struct qs_torch_schema *schema = qs_torch_parse_schema(text);
    op->has_bad_schema = !schema;
    op->schema = schema;
}
