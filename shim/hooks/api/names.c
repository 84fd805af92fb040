/* Names are never freed, and a program may well number its steps in them, so there is a limit. */
#include "shim/hooks/api/names.h"

#include <search.h>
#include <stdio.h>

#include "base/runtime.h"

enum { MAX_NAMES = 512, MAX_NAME_BYTES = 100 };

struct table {
    void *tree;
    int count;
    struct qs_api_name over_limit;
};

static int compare(const void *left, const void *right)
{
    return strncmp(((const struct qs_api_name *)left)->name,
                   ((const struct qs_api_name *)right)->name, MAX_NAME_BYTES);
}

static struct qs_api_name *find(struct table *table, const char *name)
{
    pthread_mutex_lock(&qs_tables_lock);
    struct qs_api_name **known = tfind(&(struct qs_api_name){.name = name}, &table->tree, compare);
    struct qs_api_name *found = known                       ? *known
                                : table->count == MAX_NAMES ? &table->over_limit
                                                            : NULL;
    pthread_mutex_unlock(&qs_tables_lock);
    return found;
}

/* Another thread may have added the same name meanwhile. */
static struct qs_api_name *add(struct table *table, struct qs_api_name entry)
{
    struct {
        struct qs_api_name entry;
        char name[MAX_NAME_BYTES + 1];
    } *copy = malloc(sizeof *copy);
    if (!copy)
        return &table->over_limit;
    snprintf(copy->name, sizeof copy->name, "%s", entry.name);
    copy->entry = (struct qs_api_name){copy->name, entry.op, entry.entry_point};
    pthread_mutex_lock(&qs_tables_lock);
    struct qs_api_name **known =
        table->count < MAX_NAMES ? tsearch(copy, &table->tree, compare) : NULL;
    struct qs_api_name *added = known ? *known : &table->over_limit;
    table->count += added == &copy->entry;
    pthread_mutex_unlock(&qs_tables_lock);
    if (added != &copy->entry)
        free(copy);
    return added;
}

static struct table tensors, ops;

static void name_the_rest(void)
{
    tensors.over_limit.op = ops.over_limit.op =
        qs_op_named("other names of quantsan.h", QS_OP_OTHER);
}

static const struct qs_api_name *counted(const struct qs_api_name *entry)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!entry->name)
        pthread_once(&once, name_the_rest);
    return entry;
}

const struct qs_api_name *qs_api_tensor_named(const char *name)
{
    name = name && *name ? name : "tensor";
    const struct qs_api_name *known = find(&tensors, name);
    if (known)
        return counted(known);
    char op[QS_MAX_OP_NAME];
    snprintf(op, sizeof op, "check::%.*s", MAX_NAME_BYTES, name);
    return counted(add(&tensors, (struct qs_api_name){name, qs_op_named(op, QS_OP_OTHER), {0}}));
}

const struct qs_api_name *qs_api_op_named(const char *name)
{
    name = name ? name : "";
    const struct qs_api_name *known = find(&ops, name);
    if (known)
        return counted(known);
    struct qs_entry_point found = qs_rules_find(QS_FUNCTION, "function", name);
    return counted(
        add(&ops, (struct qs_api_name){name, found.rule_count ? found.rules[0]->op : found.unruled,
                                       found}));
}
