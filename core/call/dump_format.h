/* What the writer of a dump and its reader share. Users keep dumps, so a word here never changes
 * its meaning: docs/dumps.md is the specification. */
#pragma once

#include "core/call/call.h"

enum { QS_DUMP_VERSION = 1 };

/* Why an operand's bytes are not in the file. */
enum qs_omission { QS_KEPT, QS_UNUSED, QS_UNWRITTEN, QS_OVERWRITTEN, QS_TOO_LARGE };

/* Each is indexed by its enum, and ends in a null. */
extern const char *const qs_omission_words[],
    *const qs_layout_words[], *const qs_factor_words[], *const qs_global_form_words[],
                                                            *const qs_row_source_words[],
                                                                *const qs_side_words[],
                                                                    *const qs_granularity_words[],
                                                                        *const qs_term_words[];

/* A multiplication's operands, in the order of qs_term_words. Those from the scales on may be
 * absent. */
enum { QS_NEEDED_TERMS = 3, QS_TERMS = 7 };
int *qs_term(struct qs_multiplication *multiplication, int number);

/* The part of an operand that is kept. Its bytes are one stretch of memory, so an axis is cut only
 * if all slower ones are cut to one place. A swizzled layout is cut between rows of tiles. */
struct qs_window {
    int64_t start[QS_MAX_RANK], shape[QS_MAX_RANK];
};

struct qs_window qs_window_of_all(const struct qs_view *view);

/* In bytes from the view's `data`. */
struct qs_extent qs_window_extent(const struct qs_view *view, const struct qs_window *window);
int64_t qs_element_offset(const struct qs_view *view, const int64_t *index);
