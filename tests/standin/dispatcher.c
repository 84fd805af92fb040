/* A stand-in for libtorch_cpu.so, whose layout differs from the real one in the way that a test
 * names. It registers the op `test::op(Tensor x)`, and calls it on one NaN. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "shim/hooks/torch/classic/abi.h"

#define EXPORT __attribute__((visibility("default")))
#define STRING "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"

/* Too large for registers, as the real results are. */
struct handle {
    uintptr_t words[4];
};

struct signature {
    void *type;
    bool is_present;
};

typedef void boxed(void *functor, void *op, uint64_t keys, struct qs_ivalues *stack);

EXPORT struct handle parse(struct qs_cxx_string *text,
                           bool flag) __asm__("_ZN5torch3jit11parseSchemaERK" STRING "b");
EXPORT struct handle define(void *self, void *name, void *debug, void *tags) __asm__(
    "_ZN3c1010Dispatcher11registerDefENS_14FunctionSchemaE" STRING "St6vectorIN2at3TagESaISA_EE");
EXPORT struct handle
implement(void *self, void *name, uint32_t key, void **kernel, struct signature signature,
          void *schema,
          void *debug) __asm__("_ZN3c1010Dispatcher12registerImplENS_12OperatorNameESt8optionalINS_"
                               "11DispatchKeyEENS_"
                               "14KernelFunctionES2_INS_4impl12CppSignatureEESt10unique_ptrINS_"
                               "14FunctionSchemaESt14default_deleteISA_EE" STRING);
EXPORT void fallthrough(void) __asm__(
    "_ZN3c1018fallthrough_kernelEPNS_14OperatorKernelERKNS_14OperatorHandleENS_"
    "14DispatchKeySetEPSt6vectorINS_6IValueESaIS7_EE");
EXPORT const char *key_name(uint16_t key) __asm__("_ZN3c108toStringENS_11DispatchKeyE");

static int calls;

struct handle parse(struct qs_cxx_string *text, bool flag)
{
    return (struct handle){{text->size, flag}};
}

struct handle define(void *self, void *name, void *debug, void *tags)
{
    return (struct handle){{(uintptr_t)self, (uintptr_t)name, (uintptr_t)debug, (uintptr_t)tags}};
}

struct handle implement(void *self, void *name, uint32_t key, void **kernel,
                        struct signature signature, void *schema, void *debug)
{
    return (struct handle){
        {(uintptr_t)self, (uintptr_t)signature.type, (uintptr_t)schema, (uintptr_t)debug}};
}

void fallthrough(void)
{
    abort();
}

const char *key_name(uint16_t key)
{
    return key == 1 ? "CPU" : "Other";
}

static float data = NAN;
static int64_t one = 1;

#define GETTER(name, type, value)                                                                  \
    EXPORT int32_t aoti_torch_##name(void *tensor, __typeof__(type) *out)                          \
    {                                                                                              \
        *out = (value);                                                                            \
        return 0;                                                                                  \
    }
GETTER(is_defined, bool, true)
GETTER(get_device_type, int32_t, 0)
GETTER(get_device_index, int32_t, 0)
GETTER(get_layout, int32_t, 0)
GETTER(get_dtype, int32_t, 6)
GETTER(get_dim, int64_t, 1)
GETTER(get_sizes, int64_t *, &one)
GETTER(get_strides, int64_t *, &one)
GETTER(get_data_ptr, void *, &data)
GETTER(new_tensor_handle, void *, tensor)

EXPORT int32_t aoti_torch_delete_tensor_object(void *tensor)
{
    return 0;
}

static void kernel(void *functor, void *op, uint64_t keys, struct qs_ivalues *stack)
{
    calls += keys == 7;
}

static struct qs_cxx_string string(const char *text)
{
    return (struct qs_cxx_string){text, strlen(text), .capacity = strlen(text)};
}

static bool register_op(bool moves_name, void **passed_over, void **real)
{
    struct qs_cxx_string text = string("op(Tensor x) -> ()");
    struct {
        uintptr_t new_member;
        struct qs_operator_name name;
    } op = {24, {string("test::op"), string("")}};
    void *name = moves_name ? (void *)&op : &op.name;
    struct signature signature = {(void *)2, true};
    bool is_intact = parse(&text, true).words[1] == 1;
    is_intact &= define(NULL, name, NULL, (void *)5).words[3] == 5;
    implement(NULL, name, 1 << 16 | 2, passed_over, signature, NULL, NULL);
    struct handle handle =
        implement((void *)1, name, 1 << 16 | 1, real, signature, (void *)3, (void *)4);
    return is_intact && memcmp(&handle, &(struct handle){{1, 2, 3, 4}}, sizeof handle) == 0;
}

/* Returns whether every function got its arguments, and the kernel ran once. */
EXPORT bool run_dispatcher(const char *change)
{
    int at = strcmp(change, "kernel") == 0 ? 2 : 1;
    void *passed_over[5] = {0}, *real[5] = {0};
    passed_over[at] = (void *)fallthrough;
    real[at] = (void *)kernel;
    real[3 - at] =
        at == 2 ? (void *)key_name : NULL; /* an unboxed function, in the boxed one's place */
    bool is_intact = strcmp(change, "symbols") == 0 ||
                     register_op(strcmp(change, "name") == 0, passed_over, real);

    struct qs_ivalue values[2] = {
        {.object = (void *)&data, .tag = strcmp(change, "tag") == 0 ? 2 : QS_TAG_TENSOR}};
    const char *end = (char *)(values + 1) + (strcmp(change, "value") == 0 ? 8 : 0);
    ((boxed *)real[at])(NULL, NULL, 7, &(struct qs_ivalues){values, (const void *)end, values + 2});
    return is_intact && calls == 1 && (at == 1 || real[1] == (void *)key_name);
}
