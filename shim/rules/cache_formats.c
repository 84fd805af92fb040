/* Remembers which caches were last passed as E5M2, by address. */
#include "shim/rules/cache_formats.h"

#include "base/handle_map.h"

static struct qs_handle_map e5m2_caches; /* any value but null marks one */

void qs_settle_cache_formats(struct qs_call *call)
{
    bool is_e5m2 = false;
    for (const struct qs_call_operand *x = call->operands; x < call->operands + call->count; x++) {
        if (!x->is_cache || qs_is_scale(x->role))
            continue;
        if (x->is_guessed)
            is_e5m2 |= qs_handle_get(&e5m2_caches, x->view.data) != NULL;
        else
            qs_handle_set(&e5m2_caches, x->view.data,
                          x->view.format == QS_E5M2 ? &e5m2_caches : NULL);
    }
    /* A writer that quantizes has its format compiled in, so its rule is not a guess. */
    for (int i = 0; is_e5m2 && !call->traits.quantization_count && i < call->count; i++) {
        struct qs_call_operand *operand = &call->operands[i];
        if (operand->is_guessed && operand->view.format == QS_E4M3 && !qs_is_scale(operand->role))
            operand->view.format = QS_E5M2;
    }
}
