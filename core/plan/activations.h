/* Lowers the parts of a call's multiplication. */
#pragma once

#include "core/plan/lower.h"
#include "device/protocol/activations.h"

/* All but the weight and the bias, so the weight's layout does not matter. The multiplication must
 * be known. False if the operands do not fit together, or the op overwrites its input. */
bool qs_lower_activations(const struct qs_call *call, struct qs_activations *to);

/* The weight with its scales. False if it is packed. */
bool qs_lower_weight(const struct qs_call *call, struct qs_scaled_tensor *to);

/* Null for QS_NO_OPERAND. */
static inline const struct qs_call_operand *qs_operand_at(const struct qs_call *call, int index)
{
    return index == QS_NO_OPERAND ? NULL : &call->operands[index];
}
