/* The dlsym hook. Every name goes straight to glibc, but those of the hooked driver functions and
 * of the functions that make Python modules. */
#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>

#include "base/symbols.h"
#include "shim/hooks/launch/driver_routes.h"
#include "shim/hooks/pybind/modules.h"

/* The host's lookup comes last, so that dlerror reports on it and not on the shim's lookups. */
static void *look_up_driver_function(void *handle, const char *name)
{
    int host_errno = errno;
    struct qs_routes *routes = qs_routes_named(name);
    bool exists = qs_routes_linked(routes) != NULL;
    errno = host_errno;
    void *found = qs_real_dlsym()(handle, name);
    /* With no driver loaded, the shim's export must not pass for one. */
    if (!exists && qs_is_in_shim(found))
        return qs_real_dlsym()(RTLD_NEXT, name);
    return qs_routes_wrap(routes, found);
}

/* No library function is safe to call this early. */
QS_RUNS_FIRST static bool makes_module(const char *name)
{
    const char *prefix = QS_MODULE_INIT_PREFIX;
    while (*prefix && *prefix == *name)
        prefix++, name++;
    return !*prefix;
}

/* Called by dlsym_entry.S. A caller that passes RTLD_NEXT is another hook, and gets no wrapper. */
QS_RUNS_FIRST qs_dlsym_function *qs_dlsym_target(void *handle, const char *name)
{
    if (handle != RTLD_NEXT && handle != RTLD_DEFAULT && makes_module(name))
        return qs_look_up_module_init;
    return handle != RTLD_NEXT && qs_routes_named(name) ? look_up_driver_function : qs_real_dlsym();
}
