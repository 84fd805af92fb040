/* Makes predictions. */
#pragma once

#include "cli/compare/prediction.h"

/* Makes the predictions together, so that each matrix is read once. */
void qs_predict(struct qs_target *target, struct qs_prediction *predictions, size_t count);

/* Frees the results, after which the prediction may be made again. */
void qs_clear_prediction(struct qs_prediction *prediction);

/* The mean over its segments, or 0 with none. */
double qs_mean_likeness(const struct qs_prediction *prediction);
