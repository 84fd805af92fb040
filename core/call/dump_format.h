/* What the writer of a dump and its reader share: which part of an operand is saved, and where its
 * elements lie. */
#pragma once

#include "core/call/call.h"

enum { QS_DUMP_VERSION = 1 };

/* Why an operand's bytes are not in the file. */
enum qs_omission { QS_KEPT, QS_UNUSED, QS_UNWRITTEN, QS_OVERWRITTEN, QS_TOO_LARGE };

/* By enum qs_factor_kind, and by enum qs_side with the queries last. */
extern const char *const qs_factor_words[QS_WITH_SOFTMAX + 1];
extern const char *const qs_side_words[QS_SIDE_COUNT + 1];

/* The part of an operand that is kept. Its bytes are one stretch of memory, so an axis is cut only
 * if all slower ones are cut to one place. A swizzled layout is cut between rows of tiles. */
struct qs_window {
    int64_t start[QS_MAX_RANK], shape[QS_MAX_RANK];
};

struct qs_saved_operand {
    enum qs_omission omission;
    struct qs_window window;
    bool is_cut; /* the window is less than the whole */
};

struct qs_window qs_window_of_all(const struct qs_view *view);

/* In bytes from the view's `data`. */
struct qs_extent qs_window_extent(const struct qs_view *view, const struct qs_window *window);
int64_t qs_element_offset(const struct qs_view *view, const int64_t *index);
