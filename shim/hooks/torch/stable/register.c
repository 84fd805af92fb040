/* The hooks on PyTorch's stable-ABI registration. They note namespaces and schemas, and put a
 * trampoline in each kernel's place. */
#include <errno.h>

#include "shim/hooks/torch/stable/runtime.h"
#include "shim/hooks/torch/stable/trampolines.h"
#include "shim/init.h"

#define QS_TORCH_HOOKED(name, ...) QS_EXPORT int32_t name(__VA_ARGS__);
#define QS_TORCH_IMPORT(name, ...)
#include "shim/hooks/torch/stable/imports.def"

/* The shim exports each function even if the loaded PyTorch is too old to have it. */
#define FORWARD(name, ...)                                                                         \
    (qs_torch_runtime()->name ? qs_torch_runtime()->name(__VA_ARGS__) : QS_TORCH_FAILURE)

static int32_t note_library(int32_t status, qs_torch_library *library, const char *space,
                            const char *key)
{
    if (status == QS_TORCH_SUCCESS && qs_torch_runtime()->can_check)
        qs_torch_add_library(*library, space, key);
    return status;
}

static int32_t note_schema(int32_t status, qs_torch_library library, const char *schema)
{
    if (status == QS_TORCH_SUCCESS && qs_torch_runtime()->can_check)
        qs_torch_add_schema(library, schema);
    return status;
}

static qs_torch_kernel *substitute(qs_torch_library library, const char *name,
                                   qs_torch_kernel *kernel)
{
    int host_errno = errno;
    const struct qs_torch_op *op = qs_torch_op_of_kernel(library, name);
    qs_torch_kernel *registered = op ? qs_torch_trampoline(op, kernel) : kernel;
    errno = host_errno;
    return registered;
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
    return FORWARD(aoti_torch_library_impl, library, name, substitute(library, name, kernel));
}

int32_t torch_library_impl(qs_torch_library library, const char *name, qs_torch_kernel *kernel,
                           uint64_t version)
{
    return FORWARD(torch_library_impl, library, name, substitute(library, name, kernel), version);
}

int32_t torch_library_impl_v2(qs_torch_library library, const char *name, qs_torch_kernel *kernel,
                              uint64_t version, uint64_t target_version)
{
    return FORWARD(torch_library_impl_v2, library, name, substitute(library, name, kernel), version,
                   target_version);
}
