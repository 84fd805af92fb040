/* The C++ objects that the dispatcher's hook reads, as libstdc++ and PyTorch 2.8 to 2.16 lay them
 * out. None of this is a stable ABI, so the hook tests each before it follows a pointer in it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* std::string */
struct qs_cxx_string {
    const char *data;
    size_t size;
    union {
        size_t capacity;
        char local[16];
    };
};

static inline bool qs_cxx_string_fits(const struct qs_cxx_string *string)
{
    if (string->data == string->local)
        return string->size < sizeof string->local;
    return string->data && string->size <= string->capacity && string->capacity <= UINT32_MAX;
}

/* c10::OperatorName, which is also how a c10::FunctionSchema begins. */
struct qs_operator_name {
    struct qs_cxx_string name, overload; /* `name` has the namespace */
};

/* The beginning of c10::KernelFunction. C++ callers use an unboxed function if there is one. */
struct qs_kernel_function {
    void *functor, *boxed, *unboxed, *symbolic_unboxed;
};

/* c10::IValue. The tags after these differ between releases. */
struct qs_ivalue {
    union {
        int64_t integer;
        double real;
        uint8_t truth;
        const char *object;
    };
    uint32_t tag;
};

enum { QS_TAG_NONE = 0, QS_TAG_TENSOR = 1, QS_TAG_DOUBLE = 3, QS_TAG_INT = 5 };

/* std::vector<c10::IValue> */
struct qs_ivalues {
    const struct qs_ivalue *begin, *end, *capacity;
};

/* Where a string's or a list's object has its std::string or its vector. */
enum { QS_OBJECT_CONTENTS = 16 };
