/* From a view to a region. */
#pragma once

#include "call.h"

/* The view must have elements, in a format that has non-finite codes. */
enum qs_outcome qs_lower(const struct qs_view *view, struct qs_region *region);
