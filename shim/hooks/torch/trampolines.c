/* Defines a fixed number of trampolines, since making them at run time would need writable code. */
#include "shim/hooks/torch/trampolines.h"

#include "shim/report/gaps.h"

/* Applies X to numerals: a binary digit, then five in base 4. */
#define DIGIT_1(X, n) X(n##0) X(n##1) X(n##2) X(n##3)
#define DIGIT_2(X, n) DIGIT_1(X, n##0) DIGIT_1(X, n##1) DIGIT_1(X, n##2) DIGIT_1(X, n##3)
#define DIGIT_3(X, n) DIGIT_2(X, n##0) DIGIT_2(X, n##1) DIGIT_2(X, n##2) DIGIT_2(X, n##3)
#define DIGIT_4(X, n) DIGIT_3(X, n##0) DIGIT_3(X, n##1) DIGIT_3(X, n##2) DIGIT_3(X, n##3)
#define DIGIT_5(X, n) DIGIT_4(X, n##0) DIGIT_4(X, n##1) DIGIT_4(X, n##2) DIGIT_4(X, n##3)
#define EACH(X) DIGIT_5(X, 0) DIGIT_5(X, 1)

#define INDEX(n) INDEX_##n,
enum { EACH(INDEX) COUNT };
_Static_assert((int)COUNT == QS_TORCH_ABI_COUNT * QS_TORCH_TRAMPOLINES,
               "EACH makes the stated number");

static struct qs_torch_target targets[COUNT];
static atomic_int taken[QS_TORCH_ABI_COUNT];

#define TRAMPOLINE(n)                                                                              \
    static void *trampoline_##n(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d)                \
    {                                                                                              \
        return targets[INDEX_##n].enter(a, b, c, d, &targets[INDEX_##n]);                          \
    }
EACH(TRAMPOLINE)

#define ADDRESS(n) trampoline_##n,
static qs_torch_function *const trampolines[] = {EACH(ADDRESS)};

/* -1 if `limit` are taken. */
static int take_index(atomic_int *count, int limit)
{
    int index = *count;
    while (index < limit && !atomic_compare_exchange_weak(count, &index, index + 1))
        continue;
    return index < limit ? index : -1;
}

qs_torch_function *qs_torch_trampoline(enum qs_torch_abi abi, struct qs_torch_target target)
{
    int first = (int)abi * QS_TORCH_TRAMPOLINES;
    /* A function can reach a hook twice, and Python can register an op again and again. */
    for (int i = first; i < first + taken[abi]; i++)
        if (target.real == trampolines[i] ||
            (target.op && target.op == targets[i].op && target.real == targets[i].real))
            return trampolines[i];
    int index =
        take_index(&taken[abi], target.entry_point.rule_count ? QS_TORCH_TRAMPOLINES
                                                              : QS_TORCH_TRAMPOLINES_FOR_ANY_OP);
    if (index < 0) {
        struct qs_op *counted = target.entry_point.op;
        if (counted) {
            qs_coverage_count(counted, QS_OVER_LIMIT);
            qs_gap_note_call(counted, QS_OVER_LIMIT, true);
        }
        return target.real;
    }
    targets[first + index] = target;
    return trampolines[first + index];
}
