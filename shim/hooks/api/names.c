/* Interns the names given through quantsan.h. Their number is limited, because they are never freed
 * and a program may put a step counter in them. */
#include "shim/hooks/api/names.h"

#include <search.h>
#include <stdio.h>

#include "base/runtime.h"

enum { MAX_NAMES = 512, MAX_NAME_BYTES = 100 };

struct table {
    void *tree;
    int count;
};

static struct table tensors, ops;
static struct qs_api_name overflow;

static void create_overflow_op(void)
{
    overflow.entry_point.op = qs_op_named("other names of quantsan.h", QS_OP_OTHER);
}

static int compare(const void *left, const void *right)
{
    return strncmp(((const struct qs_api_name *)left)->name,
                   ((const struct qs_api_name *)right)->name, MAX_NAME_BYTES);
}

static const struct qs_api_name *find_or_add(struct table *table, const char *name,
                                             struct qs_entry_point (*entry_point_of)(const char *))
{
    pthread_mutex_lock(&qs_tables_lock);
    struct qs_api_name **slot = tfind(&(struct qs_api_name){.name = name}, &table->tree, compare);
    const struct qs_api_name *found = slot ? *slot : NULL;
    bool is_new = !found && table->count < MAX_NAMES;
    pthread_mutex_unlock(&qs_tables_lock);

    struct qs_api_name *entry = is_new ? malloc(sizeof *entry + MAX_NAME_BYTES + 1) : NULL;
    if (entry) {
        /* entry_point_of takes the lock too, so another thread may add the same name meanwhile. */
        snprintf((char *)(entry + 1), MAX_NAME_BYTES + 1, "%s", name);
        *entry = (struct qs_api_name){(char *)(entry + 1), entry_point_of(name)};
        pthread_mutex_lock(&qs_tables_lock);
        slot = table->count < MAX_NAMES ? tsearch(entry, &table->tree, compare) : NULL;
        found = slot ? *slot : NULL;
        table->count += found == entry;
        pthread_mutex_unlock(&qs_tables_lock);
        if (found != entry)
            free(entry);
    }
    if (found)
        return found;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_overflow_op);
    return &overflow;
}

static struct qs_entry_point tensor_entry_point(const char *name)
{
    char op[QS_MAX_OP_NAME];
    snprintf(op, sizeof op, "check::%.*s", MAX_NAME_BYTES, name);
    return (struct qs_entry_point){.op = qs_op_named(op, QS_OP_OTHER)};
}

static struct qs_entry_point op_entry_point(const char *name)
{
    return qs_register_entry_point(QS_FUNCTION, "function", name);
}

const struct qs_api_name *qs_api_tensor_named(const char *name)
{
    return find_or_add(&tensors, name && *name ? name : "tensor", tensor_entry_point);
}

const struct qs_api_name *qs_api_op_named(const char *name)
{
    return find_or_add(&ops, name ? name : "", op_entry_point);
}
