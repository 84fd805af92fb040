/* Users' text stays text, on a terminal and in JSON. */
#include "unit.h"

#include "base/json.h"
#include "base/line.h"

static void assert_escapes(const char *text, const char *for_terminal, const char *for_json)
{
    char buffer[128] = "";
    struct qs_line line = QS_LINE(buffer);
    qs_put_text(&line, text);
    assert_string_equal(buffer, for_terminal);
    line = QS_LINE(buffer);
    qs_put_json_field(&line, NULL, text);
    assert_string_equal(buffer, for_json);
}

static void printable_text_is_kept(void **state)
{
    (void)state;
    assert_escapes("größe 层 😀 %n", "größe 层 😀 %n", "\"größe 层 😀 %n\"");
    assert_escapes("a\"b\\", "a\"b\\", "\"a\\\"b\\\\\"");
}

static void control_characters_are_escaped(void **state)
{
    (void)state;
    assert_escapes("\x1b[2J\n", "\\x1b[2J\\x0a", "\"\\u001b[2J\\u000a\"");
    assert_escapes("\xC2\x9B", "\\xc2\\x9b", "\"\\u00c2\\u009b\"");
}

static void broken_utf8_is_escaped(void **state)
{
    (void)state;
    assert_escapes("\xE5\xB1", "\\xe5\\xb1", "\"\\u00e5\\u00b1\"");
    assert_escapes("\xED\xA0\x80", "\\xed\\xa0\\x80", "\"\\u00ed\\u00a0\\u0080\"");
    assert_escapes("\xE0\x80\xAF", "\\xe0\\x80\\xaf", "\"\\u00e0\\u0080\\u00af\"");
}

static void a_full_line_is_cut(void **state)
{
    (void)state;
    char buffer[6];
    struct qs_line line = QS_LINE(buffer);
    qs_put(&line, "%d", 1234);
    qs_put_text(&line, "56789");
    assert_string_equal(buffer, "12345");
    assert_int_equal(line.length, 5);
}

static void a_number_that_json_cannot_hold_is_left_out(void **state)
{
    (void)state;
    char buffer[64];
    struct qs_line line = QS_LINE(buffer);
    qs_put_json_number(&line, "min", __builtin_nan(""));
    qs_put_json_number(&line, "max", __builtin_inf());
    qs_put_json_number(&line, "share", 0.25);
    assert_string_equal(buffer, "\"share\": 0.25");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(printable_text_is_kept),
        cmocka_unit_test(control_characters_are_escaped),
        cmocka_unit_test(broken_utf8_is_escaped),
        cmocka_unit_test(a_full_line_is_cut),
        cmocka_unit_test(a_number_that_json_cannot_hold_is_left_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
