/* Marks the variables that are all zeros again in a forked child. In glibc, zeros are also an
 * unlocked mutex and a pthread_once_t that has not run. */
#pragma once

/* These variables take room in the library's file, so mark a table's count and not the table. */
#define QS_PER_PROCESS __attribute__((section("qs_per_process")))
