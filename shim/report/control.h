/* The control file, which arms, disarms and resets a running process. The reporter's lock guards
 * all of this. */
#pragma once

#include <stdbool.h>

/* Obeys the file `control` beside the log if it has changed, and returns whether it had. */
bool qs_control_poll(void);

/* Whether the file `refresh` beside it has been touched since this was last asked. */
bool qs_control_wants_summary(void);
