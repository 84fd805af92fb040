/* Chooses the precision that each site is held to. */
#pragma once

#include "cli/compare/match.h"

/* Sets the precision of each compared match's tolerance. */
void qs_choose_precisions(struct qs_matches *matches);
