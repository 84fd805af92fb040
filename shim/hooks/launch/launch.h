/* The common path of the driver's hooked launch functions. */
#pragma once

#include "shim/hooks/launch/arguments.h"

CUresult qs_launch(const struct qs_launch *launch);
