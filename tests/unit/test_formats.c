/* The word-wide test must agree with the per-element one, which tests/checks/test_scan.py holds to
 * ml_dtypes. A miss would hide a fault; a false hit would only be slow, so nothing else shows it.
 */
#include "unit.h"

#include <math.h>

#include "core/plan/lower.h"

static struct qs_codes codes_of(enum qs_format format)
{
    struct qs_operand operand;
    struct qs_view view = {.format = format, .rank = 1, .shape = {1}};
    assert_int_equal(qs_lower(&(struct qs_call_operand){.view = view}, 0, &operand), QS_CHECKED);
    return operand.region.codes;
}

static void assert_agrees_in_every_place(const struct qs_codes *codes, uint32_t code,
                                         uint8_t background)
{
    for (size_t place = 0; place < sizeof(struct qs_chunk); place += codes->bytes) {
        struct qs_chunk chunk;
        memset(&chunk, background, sizeof chunk);
        memcpy((char *)&chunk + place, &code, codes->bytes);
        assert_int_equal(qs_chunk_has_nonfinite(codes, chunk),
                         qs_classify(codes, code) != QS_FINITE);
    }
}

static void every_short_code_is_seen_wherever_it_lies(void **state)
{
    (void)state;
    for (enum qs_format format = QS_E4M3; format <= QS_BF16; format++) {
        struct qs_codes codes = codes_of(format);
        for (uint32_t code = 0; code >> 8 * codes.bytes == 0; code++) {
            assert_agrees_in_every_place(&codes, code, 0x00);
            assert_agrees_in_every_place(&codes, code, 0xFB);
        }
    }
}

static void fp32_is_classified_as_the_c_library_does(void **state)
{
    (void)state;
    struct qs_codes codes = codes_of(QS_FP32);
    static const uint32_t low_halves[] = {0, 1, 0x8000, 0xFFFF};
    for (uint32_t i = 0; i < 4U << 16; i++) {
        uint32_t code = i / 4 << 16 | low_halves[i % 4];
        float value;
        memcpy(&value, &code, sizeof value);
        assert_int_equal(qs_classify(&codes, code) == QS_NAN, isnan(value) != 0);
        assert_int_equal(qs_classify(&codes, code) == QS_INF, isinf(value) != 0);
        assert_agrees_in_every_place(&codes, code, 0xFB);
    }
}

static void the_swizzle_and_its_inverse_agree(void **state)
{
    (void)state;
    assert_int_equal(qs_line_of_row(QS_SWIZZLED_128X4, 33), 5);
    for (enum qs_layout layout = QS_SWIZZLED_128X4; layout <= QS_SWIZZLED_8X4; layout++)
        for (uint32_t row = 0; row < qs_swizzle_tile_rows(layout); row++)
            assert_int_equal(qs_row_of_line(layout, qs_line_of_row(layout, row)), row);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_short_code_is_seen_wherever_it_lies),
        cmocka_unit_test(the_swizzle_and_its_inverse_agree),
        cmocka_unit_test(fp32_is_classified_as_the_c_library_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
