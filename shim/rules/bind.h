/* Applies an entry point's rules to the arguments of one call. */
#pragma once

#include "shim/rules/rules.h"

/* For a hook's `describe`: fills in all of the call but its stream. The op is left null if the call
 * has no rule and takes no tensor, or if its rule says that it runs no kernel. */
enum qs_outcome qs_bind(const struct qs_entry_point *entry_point,
                        const struct qs_arguments *arguments, struct qs_call *call);

/* Adds the outputs that the op returned, for a call that expects them. */
void qs_bind_results(const struct qs_entry_point *entry_point, const struct qs_arguments *arguments,
                     const struct qs_arguments *results, struct qs_call *call);
