/* Judges the matches beside one another, for what no site shows alone. */
#pragma once

#include "cli/compare/match.h"

/* Turns into gaps the mismatches that need be no fault, and adds those of slices and experts that
 * are in the wrong place. Returns false if the checkpoint is not the model's at all. */
bool qs_review(struct qs_matches *matches);
