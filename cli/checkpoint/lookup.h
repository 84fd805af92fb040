/* Finds a checkpoint's modules by the name that a user or an engine gives. */
#pragma once

#include "cli/checkpoint/checkpoint.h"

struct qs_members {
    struct qs_module **at; /* the caller frees it */
    size_t count;
    bool are_fused; /* an engine loads them into one layer */
};

/* The name may be a module's, a tensor's, a parent's or a fused layer's, and may lack its leading
 * components. It must be within the limits. */
struct qs_members qs_look_up(const struct qs_checkpoint *checkpoint, const char *name);

/* For a checkpoint that has only a description: adds the modules that the name would match. */
void qs_add_virtual_modules(struct qs_checkpoint *checkpoint, const char *name);
