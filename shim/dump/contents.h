/* What one dump holds, from the choice of its bytes to the file. */
#pragma once

#include "base/line.h"
#include "core/call/dump_format.h"
#include "shim/dump/saved_calls.h"
#include "shim/tensor_file.h"

/* Indices into a dump's `tensors`. The operands come first. */
enum {
    QS_DUMPED_LISTS = QS_MAX_OPERANDS,
    QS_DUMPED_PRODUCT_LISTS = QS_DUMPED_LISTS + QS_MAX_ROW_LISTS,
    QS_DUMPED_GLOBALS = QS_DUMPED_PRODUCT_LISTS + QS_MAX_ROW_LISTS,
    QS_DUMPED_PAGES = QS_DUMPED_GLOBALS + QS_MAX_QUANTIZATIONS,
    QS_DUMPED_LIVE,
    QS_DUMPED_COUNT
};

struct qs_dump {
    struct qs_kept_call kept;
    struct qs_record error;
    struct qs_saved_operand operands[QS_MAX_OPERANDS]; /* a cache's window is one page */
    struct qs_file_tensor tensors[QS_DUMPED_COUNT];
    const uint8_t *gates[QS_MAX_OPERANDS]; /* in the dump buffer */
    int64_t pages[QS_MAX_COPIES];
    int64_t used;    /* bytes of the dump buffer */
    bool is_partial; /* something was left out to keep under the size cap */
};

/* Each puts a copy list in the dump buffer. The second reads the indices that the first copied. */
void qs_list_index_copies(struct qs_dump *dump);
void qs_list_operand_copies(struct qs_dump *dump);

/* Lists the pages that the op names, those nearest the error first. Returns how many. */
int64_t qs_choose_pages(struct qs_dump *dump, int64_t pages_in_cache, int64_t most);

/* The part of an operand around the error that fits. False if none does. */
bool qs_choose_window(const struct qs_view *view, const struct qs_element_location *error,
                      int64_t bytes, struct qs_window *window);

/* The call, as JSON. */
void qs_describe_call(const struct qs_dump *dump, struct qs_line *line);

/* Sets errno and leaves nothing behind if it fails. */
bool qs_write_dump(const struct qs_dump *dump, const char *finding, const char *path);
