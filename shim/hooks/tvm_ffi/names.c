/* Maps TVM-FFI handles to names. The table holds a reference to each object, or its address could
 * be reused by another object under the old name. */
#include "shim/hooks/tvm_ffi/names.h"

#include <stdio.h>

#include "base/handle_map.h"
#include "base/runtime.h"
#include "shim/hooks/tvm_ffi/runtime.h"
#include "shim/hooks/tvm_ffi/values.h"

struct named {
    struct qs_tvm_object *handle;
    struct named *next;
    char module[QS_MAX_MODULE_NAME];
    struct qs_entry_point function; /* if the handle is one */
};

/* Changed under qs_tables_lock. A reader needs no lock, since it holds the handle it looks up. */
static struct qs_handle_map names;
static struct named *newest;

static void add(const struct named *model)
{
    struct named *named = malloc(sizeof *named);
    if (!named)
        return;
    *named = *model;
    named->function.module = named->module;
    qs_tvm_runtime()->retain(model->handle);
    pthread_mutex_lock(&qs_tables_lock);
    if (!qs_handle_get(&names, named->handle))
        qs_handle_set(&names, named->handle, named);
    bool added = qs_handle_get(&names, named->handle) == named;
    if (added) {
        named->next = newest;
        newest = named;
    }
    pthread_mutex_unlock(&qs_tables_lock);
    if (!added) {
        qs_tvm_runtime()->release(model->handle);
        free(named);
    }
}

/* Unlinks the entries that only this table holds. */
static struct named *take_unused(void)
{
    struct named *unused = NULL;
    pthread_mutex_lock(&qs_tables_lock);
    for (struct named **link = &newest; *link;) {
        struct named *named = *link;
        if ((uint32_t)__atomic_load_n(&named->handle->references, __ATOMIC_ACQUIRE) > 1) {
            link = &named->next;
            continue;
        }
        qs_handle_set(&names, named->handle, NULL);
        *link = named->next;
        named->next = unused;
        unused = named;
    }
    pthread_mutex_unlock(&qs_tables_lock);
    return unused;
}

void qs_tvm_release_unused(void)
{
    /* Releasing a function may leave its module unused, for the next round. */
    for (struct named *unused; (unused = take_unused());) {
        while (unused) {
            struct named *next = unused->next;
            qs_tvm_runtime()->release(unused->handle);
            free(unused);
            unused = next;
        }
    }
}

void qs_tvm_name_module(void *module, struct qs_tvm_sequence path)
{
    const char *slash = memrchr(path.data, '/', path.size);
    const char *file = slash ? slash + 1 : path.data;
    const char *end = (const char *)path.data + path.size;
    if (end - file > 3 && memcmp(end - 3, ".so", 3) == 0)
        end -= 3;
    struct named named = {.handle = module};
    snprintf(named.module, sizeof named.module, "%.*s", (int)(end - file), file);
    add(&named);
}

/* A module that was not loaded from a file, like a runner object, goes by its kind. */
static void get_module_name(void *module, char name[QS_MAX_MODULE_NAME])
{
    const struct named *named = qs_handle_get(&names, module);
    if (named) {
        memcpy(name, named->module, QS_MAX_MODULE_NAME);
        return;
    }
    const struct qs_tvm_runtime *runtime = qs_tvm_runtime();
    struct qs_tvm_any argument = {.type = QS_TVM_MODULE, .pointer = module};
    struct qs_tvm_any kind = {.type = QS_TVM_NONE};
    runtime->call(runtime->module_kind, &argument, 1, &kind);
    struct qs_tvm_sequence text = qs_tvm_string(&kind);
    snprintf(name, QS_MAX_MODULE_NAME, "%.*s", (int)text.size, (const char *)text.data);
    if (kind.type >= QS_TVM_FIRST_OBJECT)
        runtime->release(kind.pointer);
}

void qs_tvm_name_function(void *function, void *module, struct qs_tvm_sequence name)
{
    struct named named = {.handle = function};
    char function_name[QS_MAX_OP_NAME];
    get_module_name(module, named.module);
    snprintf(function_name, sizeof function_name, "%.*s", (int)name.size, (const char *)name.data);
    qs_tvm_release_unused();
    named.function = qs_register_entry_point(QS_TVM_FFI, named.module, function_name);
    add(&named);
}

const struct qs_entry_point *qs_tvm_entry_point(void *function)
{
    const struct named *named = qs_handle_get(&names, function);
    return named ? &named->function : NULL;
}
