/* The dlsym hook. Every name but those of the hooked driver functions goes straight to glibc. */
#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>

#include "base/symbols.h"
#include "shim/hooks/launch/driver_routes.h"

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

/* Called by dlsym_entry.S. A caller that passes RTLD_NEXT is another hook, and gets no wrapper. */
QS_RUNS_FIRST qs_dlsym_function *qs_dlsym_target(void *handle, const char *name)
{
    return handle != RTLD_NEXT && qs_routes_named(name) ? look_up_driver_function : qs_real_dlsym();
}
