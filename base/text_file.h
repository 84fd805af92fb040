/* Reading a small file that a person wrote. */
#pragma once

/* Returns the whole text, which the caller frees. On failure, returns null and sets `problem`. */
char *qs_read_text_file(const char *path, const char **problem);
