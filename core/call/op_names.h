/* What the name of an op with no rule says about it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum qs_op_work {
    QS_WORK_UNKNOWN,
    QS_WORK_NONE,  /* a copy, a cast, a planner */
    QS_WORK_MINOR, /* a quantizer, a norm, an activation: the next checked op reads its result */
    QS_WORK_MAIN,  /* a GEMM, an MoE op, a KV write or attention */
};

/* `function` may be a mangled C++ name. `module` may be empty. */
enum qs_op_work qs_work_by_name(const char *module, const char *function);

/* FP8 or FP4. */
bool qs_name_shows_low_precision(const char *name);

/* A method whose codes are integers, such as AWQ or W4A16. */
bool qs_name_shows_integer_codes(const char *name);

/* Cuts a mangled name at its first template argument that is a value, such as a tile size, and ends
 * it with `*`. Any other name is copied whole. Returns `shortened`. */
const char *qs_shorten_template_name(const char *name, char *shortened, size_t size);
