/* The memory that a shape and its strides cover. */
#pragma once

#include "shim/rules/tensor_line.h"

/* Sets the span. False if an extent or stride is negative or too large. */
bool qs_geometry_measure(struct qs_geometry *geometry);
