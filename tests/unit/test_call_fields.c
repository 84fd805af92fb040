/* Every member of a call survives a dump, or is named here with the reason why it need not.
 * The call starts with every byte set, so a member that the dump forgets comes back different. */
#include <unistd.h>

#include "cli/explain/saved.h"
#include "shim/dump/contents.h"
#include "tests/unit/unit.h"

/* Every operand is a dense FP32 scale of full rank, since scales store the most. */
static void fill_operand(struct qs_call_operand *operand)
{
    static const float values[2] = {1, 2};
    operand->name = "scale";
    operand->role = QS_WEIGHT_SCALE;
    operand->gate = NULL;
    operand->is_cache = false;
    operand->view.data = values;
    operand->view.format = QS_FP32;
    operand->view.layout = QS_STRIDED;
    operand->view.rank = QS_MAX_RANK;
    for (int axis = 0; axis < QS_MAX_RANK; axis++)
        operand->view.shape[axis] = axis ? 1 : 2;
    qs_view_make_dense(&operand->view);
    operand->use.reach = sizeof values;
}

static void fill_quantization(struct qs_quantization *quantization)
{
    quantization->source = 1;
    quantization->result = 2;
    quantization->scales = 3;
    quantization->code_format = QS_E2M1;
    quantization->scale_format = QS_E8M0;
    quantization->block = 32;
    quantization->global_label.name = "global";
    quantization->global_label.format = QS_FP32;
    quantization->global_form = 1;
    quantization->global = NULL;
    quantization->global_count = 1;
}

static void fill_lists(struct qs_indices *lists)
{
    static const int32_t indices[5];
    for (struct qs_indices *list = lists; list < lists + QS_MAX_ROW_LISTS; list++) {
        list->data = indices;
        list->count = list->width = 2;
        list->stride = 3;
        list->bytes = sizeof *indices;
    }
}

/* Sets, one by one, only the members for which bytes of 1 are no valid value. */
static void fill_call(struct qs_call *call)
{
    memset(call, 1, sizeof *call);
    call->op = qs_op_named("op", QS_OP_GEMM);
    call->count = QS_MAX_OPERANDS;
    for (int i = 0; i < QS_MAX_OPERANDS; i++)
        fill_operand(&call->operands[i]);
    call->traits.quantization_count = QS_MAX_QUANTIZATIONS;
    for (int i = 0; i < QS_MAX_QUANTIZATIONS; i++)
        fill_quantization(&call->traits.quantizations[i]);
    struct qs_multiplication *gemm = &call->traits.multiplication;
    fill_lists(call->traits.rows.lists);
    fill_lists(gemm->rows.lists);
    int *terms[] = {&gemm->input,        &gemm->weight, &gemm->output, &gemm->input_scale,
                    &gemm->weight_scale, &gemm->alpha,  &gemm->bias,   &gemm->routing};
    for (size_t i = 0; i < sizeof terms / sizeof *terms; i++)
        *terms[i] = (int)i + 1;
    for (int side = 0; side < QS_SIDE_COUNT; side++)
        call->traits.kv.sides[side].name = "kv_scale";
}

#define CLEAR(member) memset(&(member), 0, sizeof(__typeof__(member)))

static void clear_name(const char **name, const char *expected)
{
    assert_string_equal(*name, expected);
    *name = NULL;
}

/* Clears the addresses, and what a dump leaves out on purpose. */
static void clear_unstored(struct qs_call *call)
{
    struct qs_call_traits *traits = &call->traits;
    /* `explain` runs on the host, and armed. The finding has the tactic. */
    CLEAR(call->on_gpu), CLEAR(call->device), CLEAR(call->stream);
    CLEAR(traits->warms_up), CLEAR(traits->has_tactic), CLEAR(traits->tactic);
    /* Attention is not recomputed: it reads tensors and factors that are no operands. */
    CLEAR(traits->attention);
    /* The hooks' own state, while they describe a call and count its coverage. */
    CLEAR(call->expects_results), CLEAR(call->results_outcome), CLEAR(call->is_placed);
    CLEAR(call->has_low_precision), CLEAR(call->has_byte_matrix), CLEAR(call->is_skipped_warm_up);
    CLEAR(traits->prepares), CLEAR(traits->quantizations_outcome);
    for (struct qs_call_operand *x = call->operands; x < call->operands + call->count; x++) {
        clear_name(&x->name, "scale");
        assert_true(((const float *)x->view.data)[1] == 2);
        CLEAR(x->view.data);
        CLEAR(x->gate);           /* an operand that it turns off is omitted */
        CLEAR(x->is_guessed);     /* settled at binding */
        CLEAR(x->shape_mismatch); /* reported by the host, which makes no dump of it */
        CLEAR(x->groups);         /* the finding has the index that matters */
    }
    for (int i = 0; i < QS_MAX_QUANTIZATIONS; i++)
        clear_name(&traits->quantizations[i].global_label.name, "global");
    for (int i = 0; i < QS_MAX_ROW_LISTS; i++)
        CLEAR(traits->rows.lists[i].data), CLEAR(traits->multiplication.rows.lists[i].data);
    /* A dump has neither a fused MoE's routing nor room for its experts. */
    CLEAR(traits->moe);
    /* A dump holds the KV scales that the check computed, not their factors. */
    for (int side = 0; side < QS_SIDE_COUNT; side++)
        assert_string_equal(traits->kv.sides[side].name, "kv_scale");
    CLEAR(traits->kv.sides), CLEAR(traits->kv.query);
    /* The planner derives the rest from the operands. */
    CLEAR(traits->kv.is_unscaled), CLEAR(traits->kv.writes), CLEAR(traits->kv.makes_queries);
    CLEAR(traits->kv.hides_query_scale), CLEAR(traits->kv.cache_format),
        CLEAR(traits->kv.head_size);
}

#define CLEAR_BETWEEN(member, next)                                                                \
    memset(&(member) + 1, 0, (char *)&(next) - (char *)(&(member) + 1))

/* GCC 12's builtin clears the wrong bytes after a long array of padded structs, so the two structs
 * that have one are cleared by hand. Their initialisers fail to compile if a member is added, which
 * could otherwise hide in that padding: decide whether a dump needs it, then add a zero. */
#pragma GCC diagnostic error "-Wmissing-field-initializers"
static void clear_padding(struct qs_call *call)
{
    struct qs_call_traits *traits = &call->traits;
    (void)(struct qs_kv_factors){{traits->kv.query}, traits->kv.query, 0, 0, 0, 0, 0, 0, 0};
    (void)(struct qs_call){0, *traits, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, {call->operands[0]}};
    CLEAR_BETWEEN(call->is_skipped_warm_up, call->results_outcome);
    CLEAR_BETWEEN(call->count, call->operands);
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&traits->rows);
    __builtin_clear_padding(&traits->multiplication);
    for (int i = 0; i < QS_MAX_QUANTIZATIONS; i++)
        __builtin_clear_padding(&traits->quantizations[i]);
    for (int i = 0; i < QS_MAX_OPERANDS; i++)
        __builtin_clear_padding(&call->operands[i]);
#else
    skip();
#endif
}

static void write_and_read(struct qs_dump *dump, struct qs_saved *saved)
{
    static struct qs_dump_buffer buffer;
    buffer.seen.after_op = buffer.seen.has_kv_scales = true;
    dump->kept.dump_buffer = &buffer;
    for (int pass = 0; pass < 2; pass++) {
        (pass ? qs_list_operand_copies : qs_list_index_copies)(dump);
        for (struct qs_copy *copy = buffer.copies; copy < buffer.copies + buffer.copy_count; copy++)
            memcpy(buffer.bytes + copy->to, copy->from, copy->bytes);
    }
    static char path[] = "/tmp/quantsan-call-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    assert_true(qs_write_dump(dump, "{\"kind\": \"nan\"}", path));
    qs_read_dump(path, saved);
    unlink(path);
}

static void every_member_survives_a_dump(void **state)
{
    (void)state;
    static struct qs_dump dump;
    static struct qs_saved saved;
    fill_call(&dump.kept.call);
    write_and_read(&dump, &saved);
    clear_unstored(&dump.kept.call);
    clear_unstored(&saved.call);
    clear_padding(&dump.kept.call);
    clear_padding(&saved.call);
    const uint8_t *before = (uint8_t *)&dump.kept.call, *after = (uint8_t *)&saved.call;
    for (size_t at = 0; at < sizeof saved.call; at++)
        if (before[at] != after[at])
            fail_msg("a dump loses the member at byte %zu of struct qs_call. Give it a row in "
                     "core/call/dump_fields.c, or a reason in clear_unstored.",
                     at);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_member_survives_a_dump)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
