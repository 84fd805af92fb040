/* Finds the real driver functions, and hands out wrappers for them. */
#include "shim/hooks/launch/driver_routes.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <string.h>

#include "base/symbols.h"
#include "shim/init.h"

QS_RUNS_FIRST struct qs_routes *qs_routes_named(const char *name)
{
    if (name[0] != 'c' || name[1] != 'u')
        return NULL;
    struct qs_routes *const *routes = qs_hooked_driver_functions;
    while (*routes && strcmp((*routes)->name, name) != 0)
        routes++;
    return *routes;
}

void *qs_routes_linked(struct qs_routes *routes)
{
    void *real = routes->linked;
    if (real)
        return real;
    int host_errno = errno;
    /* Python loads extensions RTLD_LOCAL, so RTLD_NEXT may not see the driver. It still goes first,
     * in case another preload wraps the function too. */
    real = qs_real_dlsym()(RTLD_NEXT, routes->name);
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!real && driver)
        real = qs_real_dlsym()(driver, routes->name);
    errno = host_errno;
    routes->linked = real;
    return real;
}

bool qs_is_in_shim(const void *address)
{
    Dl_info shim, other;
    return address && dladdr(address, &other) && dladdr(qs_hooked_driver_functions, &shim) &&
           other.dli_fbase == shim.dli_fbase;
}

void *qs_routes_wrap(struct qs_routes *routes, void *real)
{
    if (!real || !routes->wrappers[0] || qs_is_in_shim(real) || qs_process_is_off())
        return real;
    for (int i = 0; i < QS_WRAPPERS; i++) {
        void *held = NULL;
        if (atomic_compare_exchange_strong(&routes->wrapped[i], &held, real) || held == real)
            return routes->wrappers[i];
    }
    return real;
}
