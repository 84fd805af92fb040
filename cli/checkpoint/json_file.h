/* The JSON files of a checkpoint, and the list of what could not be read. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Adds "PATH: CAUSE" to an array of strings. Returns false. */
__attribute__((format(printf, 3, 4))) bool qs_unreadable(json_t *problems, const char *path,
                                                         const char *format, ...);

/* A link to nothing exists: it is a download that did not finish. */
bool qs_path_exists(const char *path);

/* The file's object, or null after adding a problem. */
json_t *qs_read_json(const char *path, json_t *problems);
