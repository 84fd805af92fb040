/* The hooks on PyTorch's stable-ABI registration. They note namespaces and schemas, and put a
 * trampoline in each kernel's place. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/handle_map.h"
#include "shim/hooks/torch/stable/runtime.h"
#include "shim/hooks/torch/stable/stack.h"
#include "shim/hooks/torch/trampolines.h"
#include "shim/init.h"

#define QS_TORCH_HOOKED(name, ...) QS_EXPORT int32_t name(__VA_ARGS__);
#define QS_TORCH_IMPORT(name, ...)
#include "shim/hooks/torch/stable/imports.def"

/* The shim exports each function even if the loaded PyTorch is too old to have it. */
#define FORWARD(name, ...)                                                                         \
    (qs_torch_runtime()->name ? qs_torch_runtime()->name(__VA_ARGS__) : QS_TORCH_FAILURE)

struct library {
    bool computes;
    char space[];
};

static struct qs_handle_map libraries;

/* `key` is the dispatch key of the library's kernels, or null for a library of schemas. */
static int32_t note_library(int32_t status, qs_torch_library *handle, const char *space,
                            const char *key)
{
    if (status != QS_TORCH_SUCCESS || !qs_torch_runtime()->can_check)
        return status;
    size_t size = strlen(space) + 1;
    struct library *library = malloc(sizeof *library + size);
    if (library) {
        library->computes = qs_torch_key_computes(key);
        memcpy(library->space, space, size);
        qs_handle_set(&libraries, *handle, library);
    }
    return status;
}

static int32_t note_schema(int32_t status, qs_torch_library handle, const char *schema)
{
    const struct library *library = qs_handle_get(&libraries, handle);
    if (status == QS_TORCH_SUCCESS && library)
        qs_torch_add_schema(QS_TORCH_STABLE, library->space, schema);
    return status;
}

/* Begins a kernel's registration, which `registered` ends. */
static qs_torch_kernel *substitute(qs_torch_library handle, const char *name,
                                   qs_torch_kernel *kernel)
{
    const struct library *library = qs_handle_get(&libraries, handle);
    if (!library || !library->computes)
        return kernel;
    int host_errno = errno;
    const struct qs_torch_op *op = qs_torch_op_named(QS_TORCH_STABLE, library->space, name);
    void *function = (void *)kernel;
    if (op)
        function = (void *)qs_torch_trampoline(
            QS_TORCH_STABLE, (struct qs_torch_target){.enter = qs_torch_check_call,
                                                      .real = function,
                                                      .convention = &qs_stable_convention,
                                                      .op = op,
                                                      .entry_point = qs_register_entry_point(
                                                          QS_TORCH, op->space, op->name)});
    qs_torch_forwards_stable_kernel = true;
    errno = host_errno;
    return function;
}

static int32_t registered(int32_t status)
{
    qs_torch_forwards_stable_kernel = false;
    return status;
}

int32_t aoti_torch_library_init_def(const char *space, const char *file, uint32_t line,
                                    qs_torch_library *library)
{
    return note_library(FORWARD(aoti_torch_library_init_def, space, file, line, library), library,
                        space, NULL);
}

int32_t aoti_torch_library_init_fragment(const char *space, const char *file, uint32_t line,
                                         qs_torch_library *library)
{
    return note_library(FORWARD(aoti_torch_library_init_fragment, space, file, line, library),
                        library, space, NULL);
}

int32_t aoti_torch_library_init_impl(const char *space, const char *key, const char *file,
                                     uint32_t line, qs_torch_library *library)
{
    return note_library(FORWARD(aoti_torch_library_init_impl, space, key, file, line, library),
                        library, space, key);
}

int32_t aoti_torch_library_def(qs_torch_library library, const char *schema)
{
    return note_schema(FORWARD(aoti_torch_library_def, library, schema), library, schema);
}

int32_t torch_library_def_with_tags(qs_torch_library library, const char *schema,
                                    const int32_t *tags, int32_t tag_count)
{
    return note_schema(FORWARD(torch_library_def_with_tags, library, schema, tags, tag_count),
                       library, schema);
}

int32_t aoti_torch_library_impl(qs_torch_library library, const char *name, qs_torch_kernel *kernel)
{
    return registered(
        FORWARD(aoti_torch_library_impl, library, name, substitute(library, name, kernel)));
}

int32_t torch_library_impl(qs_torch_library library, const char *name, qs_torch_kernel *kernel,
                           uint64_t version)
{
    return registered(
        FORWARD(torch_library_impl, library, name, substitute(library, name, kernel), version));
}

int32_t torch_library_impl_v2(qs_torch_library library, const char *name, qs_torch_kernel *kernel,
                              uint64_t version, uint64_t target_version)
{
    return registered(FORWARD(torch_library_impl_v2, library, name,
                              substitute(library, name, kernel), version, target_version));
}
