/* The log's `site` and `name` lines. The reporter's lock guards all of this. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Writes what is new. At exit, a name that is still pending is given as it stands. */
void qs_log_sites(bool at_exit);

/* The site's finding was printed before its layer's name was known, so the name is printed when it
 * comes. */
void qs_owe_name(uint32_t site);
