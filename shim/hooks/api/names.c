/* Interns the names given through quantsan.h. Their number is limited, because they are never freed
 * and a program may put a step counter in them. */
#include "shim/hooks/api/names.h"

#include <search.h>
#include <stdio.h>

#include "base/runtime.h"

enum { MAX_NAMES = 512, MAX_NAME_BYTES = 100 };

static struct table {
    void *tree;
    int count;
} tables[QS_API_OP + 1];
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

static struct qs_entry_point entry_point_of(enum qs_api_subject subject, const char *name)
{
    if (subject == QS_API_OP)
        return qs_register_entry_point(QS_FUNCTION, "function", name);
    char op[QS_MAX_OP_NAME];
    snprintf(op, sizeof op, "check::%.*s", MAX_NAME_BYTES, name);
    return (struct qs_entry_point){.op = qs_op_named(op, QS_OP_OTHER)};
}

const struct qs_api_name *qs_api_named(enum qs_api_subject subject, const char *name)
{
    struct table *table = &tables[subject];
    if (!name || !*name)
        name = subject == QS_API_OP ? "" : "tensor";
    pthread_mutex_lock(&qs_tables_lock);
    struct qs_api_name **slot = tfind(&(struct qs_api_name){.name = name}, &table->tree, compare);
    const struct qs_api_name *found = slot ? *slot : NULL;
    bool is_new = !found && table->count < MAX_NAMES;
    pthread_mutex_unlock(&qs_tables_lock);

    struct qs_api_name *entry = is_new ? malloc(sizeof *entry + MAX_NAME_BYTES + 1) : NULL;
    if (entry) {
        /* entry_point_of takes the lock too, so another thread may add the same name meanwhile. */
        snprintf((char *)(entry + 1), MAX_NAME_BYTES + 1, "%s", name);
        *entry = (struct qs_api_name){(char *)(entry + 1), entry_point_of(subject, name)};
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
