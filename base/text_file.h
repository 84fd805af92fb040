/* Reading a small file that a person wrote. */
#pragma once

/* The whole text, which the caller frees; or null, and why. */
char *qs_read_text_file(const char *path, const char **problem);
