/* Parses `applies k|v|q TERM... [WORD...]`, which says what scales a KV write, attention or a
 * quantizer of queries works with, and multiplies the terms out as far as the host can. */
#include <math.h>
#include <strings.h>

#include "shim/rules/binding.h"
#include "shim/rules/parser.h"

enum { SOFTMAX, SOFTMAX_FACTOR, UNLESS_1, LOG2E };
static const char *const words[] = {"softmax", "softmax-factor", "unless-1", "log2e"};

bool qs_parse_applies(const struct qs_parser *parser, struct qs_clause *clause)
{
    char *const *word = parser->words.word + 1, *const *end = parser->conditions;
    static const char *const sides[QS_SIDE_COUNT] = {"k", "v", "q"};
    int side = qs_parse_choice(parser, "side", word < end ? *word++ : "", sides, QS_SIDE_COUNT);
    if (side < 0)
        return false;
    clause->applies.side = (enum qs_side)side;
    int count = 0;
    bool is_one = false;
    for (; word < end; word++) {
        int index = qs_index_of(*word, words, QS_LENGTH(words));
        if (index >= 0) {
            clause->applies.words |= 1U << index;
            continue;
        }
        if (strcmp(*word, "1") == 0) {
            is_one = true;
            continue;
        }
        if (count == QS_MAX_ROW_LISTS)
            return qs_parse_error(parser, "'applies' takes at most %d terms", QS_MAX_ROW_LISTS);
        bool inverted = **word == '/';
        clause->applies.inverted |= (unsigned)inverted << count;
        clause->label = clause->label ? clause->label : *word + inverted;
        if (!qs_parse_reference(parser, *word + inverted, &clause->lists[count++]))
            return false;
    }
    if (!(count || is_one) ||
        (side != QS_K_SIDE && clause->applies.words & (1U << SOFTMAX | 1U << SOFTMAX_FACTOR)))
        return qs_parse_error(
            parser, "expected 'applies k|v|q TERM...'. Only k takes softmax or softmax-factor");
    return true;
}

static bool add_tensor(const struct qs_tensor *tensor, bool inverted, const struct qs_call *call,
                       struct qs_factor *factor)
{
    int slot = factor->tensors[0] != NULL;
    bool is_here = tensor->place == (call->on_gpu ? QS_ON_GPU : QS_ON_HOST) &&
                   (!call->on_gpu || tensor->device == call->device);
    if (factor->tensors[slot] || !is_here || tensor->dtype != QS_FP32 || !tensor->data ||
        (uintptr_t)tensor->data % sizeof(float))
        return false;
    int last = tensor->rank - 1;
    int64_t offset =
        last < 0 ? 0 : (tensor->shape[last] - 1) * (tensor->stride ? tensor->stride[last] : 1);
    factor->tensors[slot] = tensor->data;
    factor->last_head[slot] = (int32_t)offset;
    factor->inverted |= inverted << slot;
    return offset == factor->last_head[slot];
}

/* The shim links no libm. */
static double square_root(double value)
{
    double root = value;
    for (int i = 0; i < 24; i++)
        root = (root + value / root) / 2;
    return root;
}

static struct qs_factor factor_of(const struct qs_binding *binding, const struct qs_clause *clause,
                                  const struct qs_call *call)
{
    unsigned flags = clause->applies.words;
    const struct qs_view *query = &call->operands[0].view;
    double constant = flags >> LOG2E & 1 ? M_LN2 : 1;
    if (flags >> SOFTMAX & 1)
        constant *= square_root((double)query->shape[query->rank - 1]);
    struct qs_factor factor = {.name = clause->label,
                               .kind = flags >> UNLESS_1 & 1 ? QS_EXPLICIT_UNLESS_1 : QS_EXPLICIT};
    if (flags & (1U << SOFTMAX | 1U << SOFTMAX_FACTOR))
        factor.kind = QS_WITH_SOFTMAX;

    for (int i = 0; i < QS_MAX_ROW_LISTS; i++) {
        struct qs_value value = qs_binding_value(binding, clause->lists[i]);
        bool inverted = clause->applies.inverted >> i & 1;
        if (value.type == QS_VALUE_NUMBER)
            constant *= inverted ? 1 / value.number : value.number;
        else if (value.type != QS_VALUE_NONE &&
                 (value.type != QS_VALUE_TENSOR ||
                  !add_tensor(&value.tensor, inverted, call, &factor)))
            return (struct qs_factor){.name = clause->label};
    }
    factor.constant = (float)constant;
    return factor;
}

void qs_bind_applies(const struct qs_binding *binding, struct qs_call *call)
{
    struct qs_kv_factors *kv = &call->traits.kv;
    if (!call->count)
        return;
    bool is_bound[QS_SIDE_COUNT] = {false};
    QS_FOR_CLAUSES (x, binding->rule, QS_APPLY_SCALE) {
        kv->checked = true;
        if (!is_bound[x->applies.side] && qs_binding_holds(binding, x)) {
            is_bound[x->applies.side] = true;
            kv->sides[x->applies.side] = factor_of(binding, x, call);
        }
    }
}
