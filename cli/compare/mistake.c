/* Gives a copy of a matrix the scales that a mistaken loader would. */
#include "cli/compare/mistake.h"

static const struct qs_matrix *donor_of(const struct qs_mistake *mistake, struct qs_target *target,
                                        int expert, int projection)
{
    if (mistake->donor)
        return mistake->donor;
    if (mistake->donor_expert >= 0 && expert == mistake->expert)
        expert = mistake->donor_expert;
    else if (mistake->is_swap && expert == mistake->donor_expert)
        expert = mistake->expert;
    else if (mistake->donor_expert >= 0)
        return NULL;
    const struct qs_expert *donor = qs_expert_of(target, expert);
    projection = mistake->donor_projection < 0 ? projection : mistake->donor_projection;
    return donor->problem ? NULL : donor->projections[projection].matrix;
}

static bool change(struct qs_matrix_scales *scales, const struct qs_matrix_scales *donor,
                   const struct qs_mistake *mistake)
{
    if (!scales->tensor)
        return false;
    if (mistake->kind == QS_SCALE_MISUSED) {
        scales->use = mistake->use;
        return true;
    }
    if (!donor->tensor || donor->rows * donor->columns < scales->rows * scales->columns ||
        (donor->tensor == scales->tensor && donor->first == scales->first))
        return false;
    scales->tensor = donor->tensor;
    scales->first = donor->first;
    return true;
}

bool qs_apply_mistake(struct qs_matrix *copy, const struct qs_mistake *mistake,
                      struct qs_target *target, int expert, int projection)
{
    if (!(mistake->projections >> projection & 1))
        return false;
    const struct qs_matrix *donor =
        mistake->kind == QS_SCALE_OF_ANOTHER ? donor_of(mistake, target, expert, projection) : copy;
    bool has_changed =
        donor && mistake->scales & QS_OF_BLOCKS && change(&copy->scales, &donor->scales, mistake);
    return (donor && mistake->scales & QS_OF_GLOBAL &&
            change(&copy->global, &donor->global, mistake)) ||
           has_changed;
}
