/* Adds the checks of its ops to a graph whose capture has ended. */
#pragma once

#include "shim/exec/captures.h"

/* If that fails, checking stops and the graph is left as it was. */
void qs_add_checks_to_graph(CUgraph graph, struct qs_captured captured);
