/* The second pass, for a site that fails: finds which shards and experts do, and what fits. */
#pragma once

#include "cli/compare/match.h"

/* Adds to the match's mismatches. */
void qs_diagnose(struct qs_target *target, struct qs_match *match);
