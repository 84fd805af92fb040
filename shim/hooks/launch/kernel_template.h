/* The template arguments of a C++ kernel, which say its dtypes and modes. */
#pragma once

#include "shim/rules/value.h"

enum { QS_MAX_TEMPLATE_ARGUMENTS = 16 };

/* Gives the count of the leading arguments that are integers or plain types. A type is a string,
 * without its namespace, that may point into `mangled`. */
int qs_template_arguments(const char *mangled, struct qs_value *arguments);
