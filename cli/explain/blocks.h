/* The bad blocks of a finding, decoded. */
#pragma once

#include "cli/explain/rerun.h"

/* A list of `block` lines, which is empty if the dump does not hold the finding's first element. */
json_t *qs_blocks_of(const struct qs_saved *saved, const struct qs_rerun *rerun,
                     const json_t *finding);
