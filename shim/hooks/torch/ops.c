/* The tables of libraries and ops. They are searched at registration, never per call. */
#include "shim/hooks/torch/ops.h"

#include <stdlib.h>
#include <string.h>

#include "base/handle_map.h"
#include "base/runtime.h"

struct library {
    bool computes;
    char space[];
};

/* Ops point into a library's entry, so it is kept when its handle is given out again. */
static struct qs_handle_map libraries;
static struct qs_torch_op *ops;

/* The keys whose kernels get real tensors. An implicit composite also runs in tracing, on tensors
 * that name a device and have no memory. */
static bool computes(const char *key)
{
    return key && (strcmp(key, "CUDA") == 0 || strcmp(key, "CPU") == 0 ||
                   strcmp(key, "CompositeExplicitAutograd") == 0);
}

void qs_torch_add_library(qs_torch_library handle, const char *space, const char *key)
{
    size_t size = strlen(space) + 1;
    struct library *library = malloc(sizeof *library + size);
    if (!library)
        return;
    library->computes = computes(key);
    memcpy(library->space, space, size);
    qs_handle_set(&libraries, handle, library);
}

static struct qs_torch_op *find_or_add_op(const struct library *library, const char *text)
{
    char name[QS_MAX_OP_NAME] = "";
    qs_torch_op_name(text, name, sizeof name);
    /* Two names that were cut to the same text must not share a schema. */
    if (strlen(name) == sizeof name - 1)
        return NULL;
    pthread_mutex_lock(&qs_tables_lock);
    struct qs_torch_op *op = ops;
    while (op && (strcmp(op->name, name) != 0 || strcmp(op->space, library->space) != 0))
        op = op->next;
    if (!op && (op = calloc(1, sizeof *op))) {
        op->space = library->space;
        memcpy(op->name, name, sizeof name);
        op->next = ops;
        ops = op;
    }
    pthread_mutex_unlock(&qs_tables_lock);
    return op;
}

void qs_torch_add_schema(qs_torch_library handle, const char *text)
{
    const struct library *library = qs_handle_get(&libraries, handle);
    struct qs_torch_op *op = library ? find_or_add_op(library, text) : NULL;
    if (!op)
        return;
    const struct qs_torch_schema *schema = qs_torch_parse_schema(text);
    op->has_bad_schema = !schema;
    op->schema = schema;
}

const struct qs_torch_op *qs_torch_op_of_kernel(qs_torch_library handle, const char *name)
{
    const struct library *library = qs_handle_get(&libraries, handle);
    return library && library->computes ? find_or_add_op(library, name) : NULL;
}
