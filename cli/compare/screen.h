/* Clears a dense site that holds the file's own codes, by predicting weighted means of its rows. */
#pragma once

#include "cli/compare/prediction.h"

/* Adds one row to `means` for every few of `rows`, unless they differ in their factors. */
void qs_mix_rows(const struct qs_sample_form *form, const struct qs_recorded_rows *rows,
                 struct qs_recorded_rows *means);

/* Whether every row would be within the finest limits, were a mean's error all that row's. */
bool qs_clears_rows(const struct qs_recorded_rows *rows, const struct qs_prediction *of_means,
                    struct qs_tolerance tolerance);
