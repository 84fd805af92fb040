/* Defines a fixed number of trampolines, since making them at run time would need writable code. */
#include "shim/hooks/torch/stable/trampolines.h"

#include "shim/report/gaps.h"

/* Applies X to the base-4 numerals of five digits. */
#define DIGIT_1(X, n) X(n##0) X(n##1) X(n##2) X(n##3)
#define DIGIT_2(X, n) DIGIT_1(X, n##0) DIGIT_1(X, n##1) DIGIT_1(X, n##2) DIGIT_1(X, n##3)
#define DIGIT_3(X, n) DIGIT_2(X, n##0) DIGIT_2(X, n##1) DIGIT_2(X, n##2) DIGIT_2(X, n##3)
#define DIGIT_4(X, n) DIGIT_3(X, n##0) DIGIT_3(X, n##1) DIGIT_3(X, n##2) DIGIT_3(X, n##3)
#define EACH(X) DIGIT_4(X, 0) DIGIT_4(X, 1) DIGIT_4(X, 2) DIGIT_4(X, 3)

#define INDEX(n) INDEX_##n,
enum { EACH(INDEX) COUNT };
_Static_assert((int)COUNT == (int)QS_TORCH_TRAMPOLINES, "EACH makes the stated number");

static struct qs_torch_target targets[COUNT];

#define TRAMPOLINE(n)                                                                              \
    static void trampoline_##n(uint64_t *stack, uint64_t argument_count, uint64_t result_count)    \
    {                                                                                              \
        qs_torch_call(stack, argument_count, result_count, &targets[INDEX_##n]);                   \
    }
EACH(TRAMPOLINE)

#define ADDRESS(n) trampoline_##n,
static qs_torch_kernel *const trampolines[] = {EACH(ADDRESS)};

/* -1 if `limit` are taken. */
static int take_index(int limit)
{
    static atomic_int taken;
    int index = taken;
    while (index < limit && !atomic_compare_exchange_weak(&taken, &index, index + 1))
        continue;
    return index < limit ? index : -1;
}

qs_torch_kernel *qs_torch_trampoline(const struct qs_torch_op *op, qs_torch_kernel *real)
{
    /* One of PyTorch's registration functions may call another, and so reach the hook again. */
    for (int i = 0; i < COUNT; i++)
        if (real == trampolines[i])
            return real;
    struct qs_torch_target target = {real, op,
                                     qs_register_entry_point(QS_TORCH, op->space, op->name)};
    int index = take_index(target.entry_point.rule_count ? COUNT : QS_TORCH_TRAMPOLINES_FOR_ANY_OP);
    if (index < 0) {
        struct qs_op *counted = target.entry_point.op;
        if (counted) {
            qs_coverage_count(counted, QS_OVER_LIMIT);
            qs_gap_note_call(counted, QS_OVER_LIMIT, true);
        }
        return real;
    }
    targets[index] = target;
    return trampolines[index];
}
