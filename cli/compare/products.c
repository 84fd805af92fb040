/* The inner loops of the comparison. A band of rows is read at once, and decoded a few rows and a
 * chunk of columns at a time, so that the decoded values stay in L1. The energies are each band's
 * mean, which costs one multiplication for a weight however many vectors there are. */
#include "cli/compare/products.h"

#include <math.h>

#include "cli/util/terminal.h"
#include "device/format/decode.h"

enum { BAND = 32, ROWS = 4, CHUNK = 1024, LANES = 8 };

/* The widest block that shares a scale in a 4-bit format. */
enum { NEIGHBOURS = 128 };

#define INLINE static inline __attribute__((always_inline))
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define MOST(a, b) ((a) > (b) ? (a) : (b))

typedef float lanes __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define AT(pointer) (*(lanes *)(pointer))
#define TOTAL(v) ((((v)[0] + (v)[4]) + ((v)[2] + (v)[6])) + (((v)[1] + (v)[5]) + ((v)[3] + (v)[7])))

/* A product's state within one band. */
struct active {
    const struct qs_product *product;
    size_t first, end; /* its columns within the chunk */
    float sums[BAND], energy, ceiling, peak;
};

struct work {
    float values[ROWS][CHUNK], squares[CHUNK];
    struct qs_band band;
    size_t rows, chunk; /* of the band; the chunk's first column */
    struct active *active;
    size_t count;
};

static uint64_t end_of_outputs(const struct qs_product *product)
{
    return product->first_output + (product->outputs - 1) * product->step + 1;
}

/* The matrix's rows, or else its columns, that the product uses. */
static void extent_of(const struct qs_product *product, bool of_rows, uint64_t *first,
                      uint64_t *end)
{
    bool of_outputs = of_rows != product->is_transposed;
    *first = of_outputs ? product->first_output : product->first_input;
    *end = of_outputs ? end_of_outputs(product) : product->first_input + product->inputs;
}

/* `vectors` is a constant, so that the sums stay in registers. All have the same columns. */
INLINE void add_dots(const struct work *work, struct active *active, int vectors, size_t row)
{
    lanes sums[2][ROWS] = {0};
    const float *inputs[2];
    size_t first = active->first, count = active->end - first, at = 0;
    for (int v = 0; v < vectors; v++)
        inputs[v] =
            active[v].product->input + (work->chunk + first - active[v].product->first_input);
    for (; at + LANES <= count; at += LANES) {
        for (int r = 0; r < ROWS; r++) {
            /* Without `volatile`, gcc loads it again for each vector, and loads are the limit. */
            lanes weights = *(const volatile lanes *)&work->values[r][first + at];
            for (int v = 0; v < vectors; v++)
                sums[v][r] += weights * AT(inputs[v] + at);
        }
    }
    for (int v = 0; v < vectors; v++)
        for (int r = 0; r < ROWS; r++)
            active[v].sums[row + r] += TOTAL(sums[v][r]);
    for (; at < count; at++)
        for (int v = 0; v < vectors; v++)
            for (int r = 0; r < ROWS; r++)
                active[v].sums[row + r] += work->values[r][first + at] * inputs[v][at];
}

INLINE void add_energies(const struct work *work, struct active *active, const float *peaks)
{
    const float *squares =
        active->product->squares + (work->chunk + active->first - active->product->first_input);
    lanes energy = {0}, ceiling = {0};
    size_t at = active->first;
    for (; at + LANES <= active->end; at += LANES, squares += LANES) {
        energy += AT(squares) * AT(work->squares + at);
        ceiling += AT(squares) * peaks[at / NEIGHBOURS];
    }
    for (; at < active->end; at++, squares++) {
        active->energy += *squares * work->squares[at];
        active->ceiling += *squares * peaks[at / NEIGHBOURS];
    }
    active->energy += TOTAL(energy);
    active->ceiling += TOTAL(ceiling);
    /* A short accumulator loses a share of the partial sums, which may cancel later. */
    lanes partial = {0};
    for (size_t row = 0; row < BAND; row += LANES)
        partial += AT(active->sums + row) * AT(active->sums + row);
    active->peak = MOST(active->peak, TOTAL(partial));
}

/* Floats that are not negative sort as their bits do, and a maximum of integers is vectorised. */
INLINE float peak_of(const float *squares)
{
    int32_t peak = 0, bits;
    for (int i = 0; i < NEIGHBOURS; i++) {
        memcpy(&bits, squares + i, sizeof bits);
        peak = MOST(peak, bits);
    }
    return qs_float_of_bits((uint32_t)peak);
}

INLINE void multiply_rows(struct work *work, size_t first, size_t end)
{
    struct active *past = work->active + work->count;
    memset(work->squares, 0, sizeof work->squares);
    for (size_t row = 0; row < work->rows; row += ROWS) {
        for (size_t r = 0; r < ROWS; r++) {
            if (row + r < work->rows)
                qs_decode_row(&work->band, work->band.first + row + r, work->chunk + first,
                              end - first, work->values[r] + first);
            else
                memset(work->values[r], 0, sizeof work->values[r]);
        }
        for (size_t at = first; at < end; at++) {
            float sum = work->squares[at];
            for (int r = 0; r < ROWS; r++)
                sum += work->values[r][at] * work->values[r][at];
            work->squares[at] = sum;
        }
        for (struct active *active = work->active; active < past; active++) {
            if (active->first >= active->end)
                continue;
            if (active + 1 < past && active[1].first == active->first &&
                active[1].end == active->end)
                add_dots(work, active++, 2, row);
            else
                add_dots(work, active, 1, row);
        }
    }
    float peaks[CHUNK / NEIGHBOURS];
    for (size_t i = 0; i < CHUNK / NEIGHBOURS; i++)
        peaks[i] = peak_of(work->squares + i * NEIGHBOURS);
    for (struct active *active = work->active; active < past; active++)
        if (active->first < active->end)
            add_energies(work, active, peaks);
}

/* Sums over rows, for all the columns of the chunk, and then picks the outputs. */
INLINE void multiply_columns(struct work *work, const struct active *active)
{
    const struct qs_product *product = active->product;
    float *values = work->values[0], *sums = work->values[1], *energies = work->values[2];
    size_t first = active->first - active->first % NEIGHBOURS, count = active->end - first;
    uint64_t top = MOST(work->band.first, product->first_input);
    uint64_t bottom = LEAST(work->band.first + work->rows, product->first_input + product->inputs);
    memset(sums, 0, count * sizeof *sums);
    memset(energies, 0, sizeof work->values[2]);
    for (uint64_t row = top; row < bottom; row++) {
        float input = product->input[row - product->first_input];
        float square = product->squares[row - product->first_input];
        qs_decode_row(&work->band, row, work->chunk + first, count, values);
        for (size_t at = 0; at < count; at++) {
            sums[at] += input * values[at];
            energies[at] += square * values[at] * values[at];
        }
    }
    uint64_t offset = work->chunk + active->first - product->first_output;
    uint64_t output = (offset + product->step - 1) / product->step;
    for (size_t at = product->first_output + output * product->step - work->chunk - first;
         at < count; at += product->step, output++) {
        product->out[output].value += sums[at];
        product->out[output].energy += energies[at];
        product->out[output].ceiling += 2 * energies[at];
    }
}

INLINE void multiply_band(struct work *work)
{
    for (work->chunk = 0; work->chunk < work->band.matrix->columns; work->chunk += CHUNK) {
        size_t first = CHUNK, end = 0;
        for (struct active *active = work->active; active < work->active + work->count; active++) {
            uint64_t from, to;
            extent_of(active->product, false, &from, &to);
            active->first = LEAST(MOST(from, work->chunk) - work->chunk, CHUNK);
            active->end = LEAST(MOST(to, work->chunk) - work->chunk, CHUNK);
            if (active->first >= active->end)
                continue;
            first = LEAST(first, active->first);
            end = MOST(end, active->end);
            if (active->product->is_transposed)
                multiply_columns(work, active);
        }
        if (first < end && !work->active->product->is_transposed)
            multiply_rows(work, first - first % NEIGHBOURS, end);
    }
}

QS_WIDE static void multiply_band_wide(struct work *work)
{
    multiply_band(work);
}

static void store_rows(const struct work *work, const struct active *active)
{
    const struct qs_product *product = active->product;
    uint64_t top = work->band.first, step = product->step;
    uint64_t output = (MOST(top, product->first_output) - product->first_output + step - 1) / step;
    float energy = MOST(active->energy, active->peak / 4) / (float)work->rows;
    float ceiling = active->ceiling / (float)work->rows;
    for (uint64_t row = product->first_output + output * step - top;
         row < work->rows && output < product->outputs; row += step)
        product->out[output++] = (struct qs_estimate){active->sums[row], energy, ceiling};
}

static bool multiply_matrix(struct work *work, const struct qs_product *products, size_t count)
{
    const struct qs_matrix *matrix = products->matrix;
    for (uint64_t top = 0; top < matrix->rows; top += BAND) {
        work->rows = LEAST(BAND, matrix->rows - top);
        work->count = 0;
        for (const struct qs_product *product = products; product < products + count; product++) {
            uint64_t first, end;
            extent_of(product, true, &first, &end);
            if (first < top + BAND && end > top)
                work->active[work->count++] = (struct active){.product = product};
        }
        if (!work->count)
            continue;
        if (!qs_read_band(&work->band, matrix, top, work->rows))
            return false;
        if (QS_HAS_WIDE())
            multiply_band_wide(work);
        else
            multiply_band(work);
        for (size_t i = 0; i < work->count && !products->is_transposed; i++)
            store_rows(work, &work->active[i]);
    }
    return true;
}

static int by_matrix(const void *left, const void *right)
{
    const struct qs_product *a = left, *b = right;
    if (a->matrix != b->matrix)
        return (uintptr_t)a->matrix < (uintptr_t)b->matrix ? -1 : 1;
    if (a->is_transposed != b->is_transposed)
        return a->is_transposed - b->is_transposed;
    return (a->first_input > b->first_input) - (a->first_input < b->first_input);
}

bool qs_multiply(struct qs_product *products, size_t count)
{
    if (!count)
        return true;
    qsort(products, count, sizeof *products, by_matrix);
    QS_AUTO struct active *active = qs_need(calloc(count, sizeof *active));
    _Alignas(64) struct work work = {.active = active};
    bool was_read = true;
    for (size_t first = 0, end = 0; was_read && first < count; first = end) {
        while (end < count && products[end].matrix == products[first].matrix &&
               products[end].is_transposed == products[first].is_transposed)
            end++;
        was_read = multiply_matrix(&work, products + first, end - first);
    }
    qs_free_band(&work.band);
    return was_read;
}
