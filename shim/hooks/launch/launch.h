/* A kernel launch, through whichever of the driver's functions. */
#pragma once

#include "shim/hooks/launch/arguments.h"

CUresult qs_launch(const struct qs_launch *launch);
