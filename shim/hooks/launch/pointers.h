/* The pointers that a kernel with no rule is given. No type says which of its parameters are
 * pointers, so any word that looks like an address counts. */
#pragma once

#include "shim/hooks/launch/arguments.h"

enum { QS_MAX_POINTER_PLACES = 48 };

/* Where in a kernel's parameters a pointer may be. */
struct qs_pointer_places {
    int count;
    struct qs_pointer_place {
        uint16_t parameter, offset; /* of the parameter in a packed buffer */
        uint16_t within;            /* the parameter, if that is a struct */
        bool may_be_written;
    } places[QS_MAX_POINTER_PLACES];
};

/* `read_only` has a bit for each of the first 64 parameters that the kernel does not write through.
 */
void qs_find_pointer_places(const struct qs_kernel_parameters *parameters, uint64_t read_only,
                            struct qs_pointer_places *places);

/* Remembers what the launch may write, and which of the model's parameters it reads. */
void qs_note_pointers(const char *kernel, const struct qs_pointer_places *places,
                      const struct qs_launch *launch);
