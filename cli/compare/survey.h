/* The first pass over the sites. */
#pragma once

#include "cli/compare/match.h"

/* Finds the shardings of sites that share a target, and fills in their trials. */
void qs_survey(struct qs_target *target, struct qs_match **matches, size_t count);
