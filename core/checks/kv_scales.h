/* Decides whether a call's KV scales are checked, and against what. */
#pragma once

#include "core/call/call.h"

struct qs_kv_factors qs_plan_kv_scales(const struct qs_call *call,
                                       const struct qs_primary_operands *primary);
