/* Telling a serving engine from any other program, before its first KV write. */
#pragma once

/* The first call in a process looks for an engine's libraries and Python modules, and tells the
 * arming. That takes the GIL, for which it waits a second at most. */
void qs_look_for_engine(void);

void qs_engine_forget(void);
