/* The readers of each convention, and what they share. All return false after adding a problem. */
#pragma once

#include "cli/checkpoint/describe/model.h"
#include "cli/checkpoint/json_file.h"

bool qs_describe_fp8(struct qs_description *description, json_t *config);
bool qs_describe_mx(struct qs_description *description, json_t *config);
bool qs_describe_compressed_tensors(struct qs_description *description, json_t *config);
bool qs_describe_modelopt(struct qs_description *description, json_t *config);
bool qs_describe_ascend(struct qs_description *description, json_t *config);

/* A row of a convention's table of names. */
struct qs_algorithm {
    const char *name;
    const struct qs_method *like;
    struct qs_granularity
        granularity; /* in place of that method's, unless it is QS_NO_GRANULARITY */
    unsigned also_needs;
};

#define QS_MISDESCRIBED(description, ...)                                                          \
    qs_unreadable((description)->problems, (description)->path, __VA_ARGS__)

/* Its method is unknown if the table has no such row. `name` must outlive the result. */
struct qs_method qs_method_named(const struct qs_algorithm *table, const char *name);

/* Returns the method's number, which is that of an equal one if there is one, or QS_NO_MATCH after
 * adding a problem. */
int qs_add_method(struct qs_description *description, struct qs_method method);

/* Gives a module that is named in full its method. */
bool qs_add_module(struct qs_description *description, const char *module, struct qs_method method);

/* A list of names, in which "re:" starts a regular expression. It may be absent. */
bool qs_add_names(struct qs_description *description, struct qs_patterns *patterns, json_t *config,
                  const char *field, enum qs_syntax syntax, int value);

/* "" unless the field is a string. */
const char *qs_word_of(const json_t *config, const char *field);
bool qs_word_is(const json_t *config, const char *field, const char *word);

/* Make the grain one of blocks if the field is there, as [rows, columns] or as a row's columns. */
bool qs_read_block(struct qs_description *description, json_t *config, const char *field,
                   struct qs_granularity *granularity);
bool qs_read_group(struct qs_description *description, json_t *config,
                   struct qs_granularity *granularity);
