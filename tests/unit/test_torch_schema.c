/* Schemas in every form that real extensions use, and text that is none. */
#include "unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shim/hooks/torch/schema.h"

enum { MAX_TEXT = 4096 };

static char *put_type(char *at, struct qs_torch_type type)
{
    *at++ = "oTibfs"[type.base];
    for (int i = type.depth - 1; i >= 0; i--)
        *at++ = type.lists >> i & 1 ? '*' : '?';
    return at;
}

/* A letter for each base type, then `*` for a list and `?` for an optional, innermost first. */
static void assert_parses(const char *text, const char *expected)
{
    struct qs_torch_schema *schema = qs_torch_parse_schema(text);
    assert_non_null(schema);
    char brief[MAX_TEXT], *at = brief;
    for (int i = 0; i < schema->argument_count; i++) {
        at = put_type(at, schema->arguments[i]);
        at += sprintf(at, ":%s ", schema->names[i]);
    }
    *at++ = '>';
    for (int i = 0; i < schema->result_count; i++) {
        *at++ = ' ';
        at = put_type(at, schema->results[i]);
    }
    *at = '\0';
    free(schema);
    assert_string_equal(brief, expected);
}

static void marks_and_alias_sets_are_passed_over(void **state)
{
    (void)state;
    assert_parses("f(Tensor! a, Tensor !b, Tensor!? c, Tensor(a!)? d, int!? e)->()",
                  "T:a T:b T?:c T?:d i?:e >");
    assert_parses("f(Tensor(a -> *) a, Tensor(b|c!)[](d) b) -> Tensor(a)[]", "T:a T*:b > T*");
}

static void wrappers_keep_their_order(void **state)
{
    (void)state;
    assert_parses("f(int[3]? a, Tensor?[] b, SymInt[][] c, str? d) -> ()",
                  "i*?:a T?*:b i**:c s?:d >");
}

static void defaults_may_hold_any_punctuation(void **state)
{
    (void)state;
    assert_parses("f(str a='x, y) -> (', str b = \"it's \\\"]\", *, int[2] c=[1, -1], "
                  "float d=1e-5, bool e = True ) -> ()",
                  "s:a s:b i*:c f:d b:e >");
}

static void other_types_are_opaque(void **state)
{
    (void)state;
    assert_parses("f(ScalarType? a, Dict(str, Tensor) b, (int, Tensor) c, "
                  "__torch__.torch.classes.x.Tensor d, Tensors e) -> Device",
                  "o?:a o:b o:c o:d o:e > o");
}

static void results_may_be_named(void **state)
{
    (void)state;
    assert_parses("space::f.out(\n\t) -> (Tensor(a!) out, Tensor? lse, int[])", "> T T? i*");
    assert_parses("f() -> Tensor out", "> T");
}

static void other_text_is_refused(void **state)
{
    (void)state;
    static const char *const texts[] = {"",
                                        "f",
                                        "(Tensor a) -> ()",
                                        "f(Tensor a)",
                                        "f(Tensor) -> ()",
                                        "f(Tensor a,) -> ()",
                                        "f(Tensor a Tensor b) -> ()",
                                        "f(Tensor a, ...) -> ()",
                                        "f(Tensor a) -> ...",
                                        "f(str a='x) -> ()",
                                        "f(int[ a) -> ()",
                                        "f(int a=]) -> ()",
                                        "f(int[][][][][][][][][] a) -> ()",
                                        "f() -> () ()"};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        assert_null(qs_torch_parse_schema(texts[i]));
}

static void the_limit_on_arguments_is_exact(void **state)
{
    (void)state;
    for (int count = QS_TORCH_MAX_SLOTS; count <= QS_TORCH_MAX_SLOTS + 1; count++) {
        char text[MAX_TEXT], *at = text + sprintf(text, "f(");
        for (int i = 0; i < count; i++)
            at += sprintf(at, "%sint a%d", i ? "," : "", i);
        sprintf(at, ") -> ()");
        struct qs_torch_schema *schema = qs_torch_parse_schema(text);
        assert_int_equal(schema != NULL, count == QS_TORCH_MAX_SLOTS);
        free(schema);
    }
}

static void names_lose_their_namespace(void **state)
{
    (void)state;
    char name[8];
    qs_torch_op_name(" long_space::f.out (Tensor a) -> ()", name, sizeof name);
    assert_string_equal(name, "f.out");
    qs_torch_op_name("a_long_name", name, sizeof name);
    assert_string_equal(name, "a_long_");
}

static size_t draw(uint64_t *seed, size_t bound)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (*seed >> 33) % bound;
}

/* Built with AddressSanitizer, so each text is in an allocation of exactly its size. */
static void damaged_schemas_stay_in_bounds(void **state)
{
    (void)state;
    static const char intact[] = "n::f.out(Tensor(a!)? out, int[3]? shape=[1, 2], *, "
                                 "str mode='a\\'b', Dict(str, int) d) -> (Tensor(a!) y, Tensor[])";
    static const char letters[] = "()[]?!*,='\"\\.:-> aT1\xff";
    uint64_t seed = 1;
    int parsed = 0, refused = 0;
    for (int round = 0; round < 100000; round++) {
        char *text =
            strndup(intact, draw(&seed, 4) ? sizeof intact : 1 + draw(&seed, sizeof intact));
        for (size_t edits = draw(&seed, 5); edits > 0; edits--)
            text[draw(&seed, strlen(text))] = letters[draw(&seed, sizeof letters - 1)];
        struct qs_torch_schema *schema = qs_torch_parse_schema(text);
        for (int i = 0; schema && i < schema->argument_count; i++) {
            assert_true(schema->names[i][0] && strstr(text, schema->names[i]));
            assert_in_range(schema->arguments[i].depth, 0, QS_TORCH_MAX_WRAPPERS);
        }
        ++*(schema ? &parsed : &refused);
        free(schema);
        free(text);
    }
    assert_true(parsed > 10000 && refused > 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(marks_and_alias_sets_are_passed_over),
        cmocka_unit_test(wrappers_keep_their_order),
        cmocka_unit_test(defaults_may_hold_any_punctuation),
        cmocka_unit_test(other_types_are_opaque),
        cmocka_unit_test(results_may_be_named),
        cmocka_unit_test(other_text_is_refused),
        cmocka_unit_test(the_limit_on_arguments_is_exact),
        cmocka_unit_test(names_lose_their_namespace),
        cmocka_unit_test(damaged_schemas_stay_in_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
