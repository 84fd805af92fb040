/* A rule joined to the arguments of one call: what its names stand for, and whether its conditions
 * hold. */
#pragma once

#include "shim/rules/rules.h"

struct qs_binding {
    const struct qs_rule *rule;
    const char *module;   /* as in the entry point */
    const char *function; /* as the rule spells it */
    const struct qs_arguments *arguments;
    const struct qs_arguments *results; /* null before the op has returned */
    int16_t position[QS_MAX_NAMES];     /* of each name, in the signature that matched */
};

/* Takes the first rule and signature that fit `binding->arguments`. */
enum qs_outcome qs_binding_match(const struct qs_entry_point *entry_point,
                                 struct qs_binding *binding);

/* QS_VALUE_NONE if the signature has no such argument, the list no such item, or the tensor is
 * empty. */
struct qs_value qs_binding_value(const struct qs_binding *binding, struct qs_reference reference);

/* -1 for an argument that is no number. */
double qs_binding_quantity(const struct qs_binding *binding, struct qs_quantity quantity);

/* Whether the tensor is on the device of the call's operands. */
bool qs_is_with_operands(const struct qs_tensor *tensor, const struct qs_call *call);

bool qs_binding_holds(const struct qs_binding *binding, const struct qs_clause *clause);

/* The index of the operand that an argument became, or QS_NO_OPERAND. */
int qs_operand_of(const struct qs_rule *rule, const struct qs_call *call,
                  struct qs_reference target, bool written);

/* Both need the call to have an operand, which says where its tensors are. None binds nothing. */
enum qs_outcome qs_bind_list(const struct qs_binding *binding, struct qs_reference reference,
                             struct qs_call *call, struct qs_indices *list);
enum qs_outcome qs_bind_rows(const struct qs_binding *binding, const struct qs_clause *clause,
                             struct qs_call *call, struct qs_rows *rows);

/* Each binds the lines of its name, once the call's operands are bound. A factor that cannot be
 * read stays unknown, and a quantizer that fails sets `quantizations_outcome`. */
void qs_bind_attends(const struct qs_binding *binding, const struct qs_clause *clause,
                     struct qs_call *call);
void qs_bind_applies(const struct qs_binding *binding, struct qs_call *call);
void qs_bind_multiplies(const struct qs_binding *binding, const struct qs_clause *clause,
                        const struct qs_clause *rows, struct qs_call *call);
void qs_bind_quantizes(const struct qs_binding *binding, struct qs_call *call);
void qs_bind_mlp(const struct qs_binding *binding, struct qs_call *call);
