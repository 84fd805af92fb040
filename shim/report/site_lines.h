/* The log's `site` and `name` lines. The reporter's lock guards all of this. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Writes what is new. At exit, a name that is still pending is given as it stands. */
void qs_log_sites(bool at_exit);

/* For a site whose finding was printed too early: the terminal gets its name too. */
void qs_owe_name(uint32_t site);

void qs_site_lines_forget(void);
