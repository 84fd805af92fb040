/* The routes into a hooked driver function. A linked caller reaches the shim's export. A caller
 * that looks the function up gets a wrapper, which forwards to the pointer that the lookup
 * found. */
#pragma once

#include <stdbool.h>

enum { QS_WRAPPERS = 4 };

struct qs_routes {
    const char *name;
    void *wrappers[QS_WRAPPERS]; /* none if only linked callers are hooked */
    void *_Atomic wrapped[QS_WRAPPERS];
    void *_Atomic linked;
};

/* Ends with a null. */
extern struct qs_routes *const qs_hooked_driver_functions[];

/* Null unless the function of this exact name is hooked. */
struct qs_routes *qs_routes_named(const char *name);

/* What a linked caller would reach without the shim; null while no driver is loaded. */
void *qs_routes_linked(struct qs_routes *routes);

/* Returns `real` itself if it is null or already a hook, if no wrapper is left, or at level off. */
void *qs_routes_wrap(struct qs_routes *routes, void *real);

bool qs_is_in_shim(const void *address);
