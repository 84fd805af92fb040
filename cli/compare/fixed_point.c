/* Each 32-bit lane holds eight weights in a row, which share a scale. Their inputs share a unit, so
 * an input is off by at most 2^-16 of the largest of the eight. */
#include "cli/compare/fixed_point.h"

#include <math.h>

#include "cli/checkpoint/decode/unpack.h"
#include "cli/compare/dots.h"
#include "cli/util/terminal.h"

#if defined(__x86_64__)
enum { PER_LANE = 8, STEP = PER_LANE * QS_LANES, LEAST_BLOCK = 16 };

/* One step's inputs. Input i of a lane is at `values[i % 4][lane][i / 4]`. */
struct step {
    _Alignas(__m256i) int16_t values[4][QS_LANES][2];
    float units[QS_LANES];
};

struct qs_fixed_input {
    const struct qs_matrix *matrix;
    size_t first, end;
    struct step steps[];
};

/* The logarithm of the columns that share a scale, or 0 if they are no power of two. */
static unsigned shift_of(const struct qs_matrix_scales *scales)
{
    uint64_t block = scales->columns == 1 ? QS_MAX_MATRIX_SIDE : scales->block_columns;
    return block < LEAST_BLOCK || block & (block - 1) ? 0 : __builtin_ctzl(block);
}

QS_WIDE static void fix_step(struct step *step, const float *input)
{
    for (int lane = 0; lane < QS_LANES; lane++, input += PER_LANE) {
        float largest = 0x1p-100F;
        for (int i = 0; i < PER_LANE; i++)
            largest = fabsf(input[i]) > largest ? fabsf(input[i]) : largest;
        __v8si fixed = (__v8si)_mm256_cvtps_epi32(QS_AT(input) * (INT16_MAX / largest));
        step->units[lane] = largest / INT16_MAX;
        for (int i = 0; i < PER_LANE; i++)
            step->values[i % 4][lane][i / 4] = (int16_t)fixed[i];
    }
}

struct qs_fixed_input *qs_fix_input(const struct qs_matrix *matrix, size_t first, size_t count,
                                    const float *input)
{
    if (!QS_HAS_WIDE() || (matrix->code != QS_E2M1 && matrix->code != QS_CODE_PACKED_INT4) ||
        !matrix->scales.tensor || !shift_of(&matrix->scales) || matrix->zero_points ||
        matrix->groups || first % STEP || count % STEP)
        return NULL;
    struct qs_fixed_input *fixed = qs_need(
        aligned_alloc(sizeof(__m256i), sizeof *fixed + count / STEP * sizeof *fixed->steps));
    *fixed = (struct qs_fixed_input){matrix, first, first + count};
    for (size_t i = 0; i < count / STEP; i++)
        fix_step(&fixed->steps[i], input + i * STEP);
    return fixed;
}

/* The sums come out 512 times too large, and stay below 2^30. */
QS_WIDE_INLINE __m256 dots_of(int code, const uint8_t *codes, const struct step *step)
{
    __m256i bytes = _mm256_loadu_si256((const void *)codes), low_bits = _mm256_set1_epi8(15);
    __m256i even = qs_doubled_values(code, bytes & low_bits);
    __m256i odd = qs_doubled_values(code, _mm256_srli_epi16(bytes, 4) & low_bits);
    __m256i high_bytes = _mm256_set1_epi16(-256), sums = _mm256_setzero_si256();
    __m256i weights[] = {_mm256_slli_epi16(even, 8), _mm256_slli_epi16(odd, 8), even & high_bytes,
                         odd & high_bytes};
    for (int i = 0; i < 4; i++)
        sums = _mm256_add_epi32(
            sums, _mm256_madd_epi16(weights[i], _mm256_load_si256((const void *)step->values[i])));
    return _mm256_cvtepi32_ps(sums) * QS_AT(step->units);
}

/* Four scales are loaded however few a step has, for which a band's buffers leave room. */
QS_WIDE void qs_multiply_fixed(const struct qs_fixed_input *input, const struct qs_coded_row *rows,
                               size_t count, float *sums)
{
    int code = input->matrix->code;
    unsigned shift = shift_of(&input->matrix->scales);
    __m256i blocks = _mm256_srli_epi32(_mm256_setr_epi32(0, 8, 16, 24, 32, 40, 48, 56), (int)shift);
    for (const struct qs_coded_row *row = rows; row < rows + count; row++) {
        __m256 sum = _mm256_setzero_ps();
        const struct step *step = input->steps;
        for (size_t at = input->first; at < input->end; at += STEP) {
            __m128 four = _mm_loadu_ps(row->scaling.scales + (at >> shift));
            __m256 scales = _mm256_set_m128(four, four);
            sum +=
                dots_of(code, row->codes + at / 2, step++) * _mm256_permutevar_ps(scales, blocks);
        }
        *sums++ = QS_TOTAL(sum) / 512 * row->scaling.factor;
    }
}
#else
struct qs_fixed_input *qs_fix_input(const struct qs_matrix *matrix, size_t first, size_t count,
                                    const float *input)
{
    (void)matrix, (void)first, (void)count, (void)input;
    return NULL;
}

void qs_multiply_fixed(const struct qs_fixed_input *input, const struct qs_coded_row *rows,
                       size_t count, float *sums)
{
    (void)input, (void)rows, (void)count, (void)sums;
}
#endif
