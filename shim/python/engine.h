/* Detects a serving engine before its first KV write. */
#pragma once

/* The first call in a process looks for an engine's libraries and Python modules, and switches
 * engine mode on if it finds one. That needs the GIL, for which it waits a second at most. */
void qs_look_for_engine(void);
