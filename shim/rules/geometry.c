/* Computes a tensor line's extents and strides for one launch. The numbers come from the host, so
 * every product is checked for overflow. */
#include "shim/rules/binding.h"
#include "shim/rules/tensor_line.h"

static const int64_t most = INT64_C(1) << 48;

static bool multiply(int64_t *value, int64_t by)
{
    return !__builtin_mul_overflow(*value, by, value) && *value <= most;
}

/* Division rounds up, as a count of blocks does. */
static bool evaluate(const struct qs_binding *binding, const struct qs_product *product,
                     int64_t *result)
{
    *result = 1;
    for (int i = 0; i < product->count; i++) {
        const struct qs_term *factor = &product->factors[i];
        int64_t number = factor->number;
        if (factor->argument.name != QS_NO_ARGUMENT) {
            struct qs_value value = qs_binding_value(binding, factor->argument);
            if (value.type != QS_VALUE_NUMBER ||
                !(value.number >= factor->divides && value.number <= (double)most))
                return false;
            number = (int64_t)value.number;
        }
        if (factor->divides)
            *result = (int64_t)qs_divide_up(*result, number);
        else if (!multiply(result, number))
            return false;
    }
    return true;
}

bool qs_geometry_measure(struct qs_geometry *geometry)
{
    int64_t elements = 1, span = 1;
    for (int axis = 0; axis < geometry->rank; axis++) {
        int64_t extent = geometry->shape[axis], stride = geometry->stride[axis], reach = stride;
        if (extent < 0 || stride < 0 || !multiply(&reach, extent) || !multiply(&elements, extent))
            return false;
        span += reach - stride;
    }
    geometry->span = elements ? span : 0;
    return true;
}

bool qs_geometry_of(const struct qs_binding *binding, const struct qs_tensor_line *line,
                    struct qs_geometry *geometry)
{
    geometry->rank = line->rank;
    int64_t dense = 1;
    for (int axis = line->rank - 1; axis >= 0; axis--) {
        int64_t *extent = &geometry->shape[axis], *stride = &geometry->stride[axis];
        *stride = dense;
        if (!evaluate(binding, &line->extent[axis], extent) ||
            (line->stride[axis].count && !evaluate(binding, &line->stride[axis], stride)))
            return false;
        dense = *stride;
        if (!multiply(&dense, *extent))
            return false;
    }
    return qs_geometry_measure(geometry);
}
