/* Lists the mistakes that could explain a mismatch, and words the one that does. */
#pragma once

#include "cli/compare/match.h"

struct qs_suspects {
    QS_LIST(struct qs_mistake) list;
    QS_LIST(struct qs_matrix *) donors; /* from outside the target */
};

/* The likeliest come first. `segment` is one of those that fail. */
struct qs_suspects qs_list_suspects(struct qs_target *target, const struct qs_match *match,
                                    const struct qs_segment *segment);
void qs_free_suspects(struct qs_suspects *suspects);

/* A clause, such as "its scale fits that of `up_proj`". The caller frees it. */
char *qs_word_mistake(struct qs_target *target, const struct qs_match *match,
                      const struct qs_mistake *mistake);
