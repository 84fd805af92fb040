/* The addresses of the caches that were last seen as E5M2. */
#include "shim/rules/cache_formats.h"

#include <search.h>

#include "base/runtime.h"

static void *e5m2_caches;
static atomic_bool has_e5m2;

static int compare(const void *left, const void *right)
{
    return ((uintptr_t)left > (uintptr_t)right) - ((uintptr_t)left < (uintptr_t)right);
}

void qs_settle_cache_formats(struct qs_call *call)
{
    bool is_e5m2 = false;
    for (const struct qs_call_operand *x = call->operands; x < call->operands + call->count; x++) {
        if (!x->is_cache || qs_is_scale(x->role) || !(has_e5m2 || x->view.format == QS_E5M2))
            continue;
        pthread_mutex_lock(&qs_tables_lock);
        if (x->is_guessed)
            is_e5m2 |= tfind(x->view.data, &e5m2_caches, compare) != NULL;
        else if (x->view.format == QS_E5M2)
            has_e5m2 = tsearch(x->view.data, &e5m2_caches, compare) || has_e5m2;
        else
            tdelete(x->view.data, &e5m2_caches, compare);
        pthread_mutex_unlock(&qs_tables_lock);
    }
    /* A writer that quantizes has its format compiled in. */
    for (int i = 0; is_e5m2 && !call->traits.quantization_count && i < call->count; i++) {
        struct qs_call_operand *operand = &call->operands[i];
        if (operand->is_guessed && operand->view.format == QS_E4M3 && !qs_is_scale(operand->role))
            operand->view.format = QS_E5M2;
    }
}
