/* Whether this PyTorch's dispatcher is laid out as classic/abi.h says. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* Each is set by the first registration that shows it. */
extern struct qs_dispatcher_evidence {
    atomic_bool kernels_fit; /* a known kernel's function was where it should be */
    atomic_bool keys_fit;    /* a dispatch key was one that computes */
    atomic_bool schemas_fit; /* a schema's text had the name of the op that was defined next */
} qs_dispatcher_evidence;

/* Turns the hook off, with one gap. */
void qs_dispatcher_refuse(void);
bool qs_dispatcher_is_refused(void);

/* Call this once PyTorch has loaded. A hook on a function that has been renamed is never called, so
 * the layout is refused if any evidence is still missing. */
void qs_dispatcher_expect_evidence(void);
