/* Reads tensors through PyTorch's C functions. PyTorch logs an error for each getter that fails, so
 * a tensor is asked only what it can answer. */
#include "shim/hooks/torch/tensors.h"

#include <errno.h>
#include <pthread.h>

#include "shim/hooks/real_library.h"
#include "shim/hooks/torch/unwind.h"

static struct {
#define QS_TORCH_IMPORT(name, ...) int32_t (*name)(__VA_ARGS__);
#define QS_TORCH_OPTIONAL QS_TORCH_IMPORT
#include "shim/hooks/torch/imports.def"
#undef QS_TORCH_IMPORT
#undef QS_TORCH_OPTIONAL
    const char *missing;
    const void *undefined; /* the TensorImpl of every undefined tensor */
    bool (*has_storage)(const void *tensor_impl);
} torch;

/* C++ methods, which the C functions have no match for. A `base` or `grad_fn` is a reference. */
static struct {
    bool (*requires_grad)(const void *tensor_impl);
    bool (*is_view)(qs_torch_tensor tensor);
    qs_torch_tensor (*base)(qs_torch_tensor view);
    const void *const *(*grad_fn)(qs_torch_tensor tensor);
} autograd;

static int32_t (*get_stream)(int32_t device, void **stream);

static void resolve(void)
{
    int host_errno = errno;
    void *scope = qs_library_scope("libtorch_cpu.so");
    torch.missing = qs_torch_find_unwinder(scope) ? NULL : "libgcc_s";
#define QS_TORCH_OPTIONAL(name, ...) torch.name = dlsym(scope, #name);
#define QS_TORCH_IMPORT(name, ...)                                                                 \
    torch.name = dlsym(scope, #name);                                                              \
    torch.missing = torch.name ? torch.missing : #name;
#include "shim/hooks/torch/imports.def"
    torch.undefined = dlsym(scope, "_ZN3c1019UndefinedTensorImpl10_singletonE");
    if (!torch.undefined && !torch.aoti_torch_is_defined)
        torch.missing = "aoti_torch_is_defined";
    torch.has_storage = dlsym(scope, "_ZNK3c1010TensorImpl11has_storageEv");
    if (!torch.has_storage && !torch.aoti_torch_get_layout)
        torch.missing = "aoti_torch_get_layout";
    autograd.is_view = dlsym(scope, "_ZNK2at10TensorBase7is_viewEv");
    autograd.base = dlsym(scope, "_ZNK2at10TensorBase5_baseEv");
    autograd.grad_fn = dlsym(scope, "_ZNK2at10TensorBase7grad_fnEv");
    if (autograd.is_view && autograd.base && autograd.grad_fn)
        autograd.requires_grad = dlsym(scope, "_ZNK3c1010TensorImpl13requires_gradEv");
    errno = host_errno;
}

const char *qs_torch_missing_import(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, resolve);
    return torch.missing;
}

/* A sparse or opaque tensor has no storage of its own. */
static bool is_strided(qs_torch_tensor handle)
{
    int32_t layout = -1;
    if (!torch.aoti_torch_get_layout)
        return torch.has_storage(*(const void **)handle);
    return !torch.aoti_torch_get_layout(handle, &layout) && layout == QS_TORCH_STRIDED;
}

static void set_dtype(struct qs_tensor *tensor, int32_t code)
{
    /* Each entry is a dtype plus one, so that the codes that are left out give QS_NO_DTYPE. */
    static const uint8_t dtypes[] = {
#define QS_TORCH_DTYPE(name, code, bytes, python_name, dtype) [code] = (dtype) + 1,
#include "shim/hooks/torch/dtypes.def"
    };
    qs_tensor_set_dtype(tensor, (uint32_t)code < sizeof dtypes ? dtypes[code] - 1 : QS_NO_DTYPE);
}

/* Asking for writable data makes PyTorch copy a tensor that it has cloned lazily. */
static int32_t get_data(qs_torch_tensor handle, const void **data)
{
    return torch.torch_get_const_data_ptr ? torch.torch_get_const_data_ptr(handle, data)
                                          : torch.aoti_torch_get_data_ptr(handle, (void **)data);
}

const void *qs_torch_writable_data(qs_torch_tensor handle)
{
    void *data = NULL;
    torch.aoti_torch_get_data_ptr(handle, &data);
    return data;
}

bool qs_torch_read_geometry(qs_torch_tensor handle, struct qs_tensor *tensor)
{
    int32_t dtype;
    int64_t rank, *shape, *stride;
    if (torch.aoti_torch_get_dtype(handle, &dtype) || torch.aoti_torch_get_dim(handle, &rank) ||
        torch.aoti_torch_get_sizes(handle, &shape) ||
        torch.aoti_torch_get_strides(handle, &stride) ||
        torch.aoti_torch_get_device_index(handle, &tensor->device) ||
        get_data(handle, &tensor->data))
        return false;
    set_dtype(tensor, dtype);
    tensor->rank = (int)rank;
    tensor->shape = shape;
    tensor->stride = stride;
    return true;
}

static bool is_defined(qs_torch_tensor handle)
{
    bool defined = false;
    if (!torch.aoti_torch_is_defined)
        return *(const void **)handle != torch.undefined;
    return torch.aoti_torch_is_defined(handle, &defined) == QS_TORCH_SUCCESS && defined;
}

static bool lacks_memory(const struct qs_tensor *tensor)
{
    bool lacks = !tensor->data;
    for (int axis = 0; lacks && axis < tensor->rank; axis++)
        lacks = tensor->shape[axis] > 0;
    return lacks;
}

void qs_torch_read_tensor(qs_torch_tensor handle, struct qs_value *value, bool *is_traced)
{
    value->type = is_defined(handle) ? QS_VALUE_TENSOR : QS_VALUE_NONE;
    if (value->type == QS_VALUE_NONE)
        return;
    int32_t device = -1;
    torch.aoti_torch_get_device_type(handle, &device);
    *is_traced |= device == QS_TORCH_META;
    struct qs_tensor *tensor = &value->tensor;
    *tensor = (struct qs_tensor){.place = QS_ELSEWHERE, .dtype = QS_NO_DTYPE};
    if ((device == QS_TORCH_CPU || device == QS_TORCH_CUDA) && is_strided(handle) &&
        qs_torch_read_geometry(handle, tensor)) {
        tensor->place = device == QS_TORCH_CPU ? QS_ON_HOST : QS_ON_GPU;
        *is_traced |= lacks_memory(tensor);
    }
}

void qs_torch_read_dtype(qs_torch_tensor handle, struct qs_value *value, bool *is_traced)
{
    value->type = is_defined(handle) ? QS_VALUE_TENSOR : QS_VALUE_NONE;
    if (value->type == QS_VALUE_NONE)
        return;
    int32_t device = -1, dtype = -1;
    int64_t rank = 0;
    torch.aoti_torch_get_device_type(handle, &device);
    torch.aoti_torch_get_dtype(handle, &dtype);
    *is_traced |= device == QS_TORCH_META;
    struct qs_tensor *tensor = &value->tensor;
    *tensor = (struct qs_tensor){.place = QS_ELSEWHERE};
    set_dtype(tensor, dtype);
    /* The rank only tells a matrix of codes from a workspace. */
    if (tensor->dtype == QS_INT8)
        torch.aoti_torch_get_dim(handle, &rank);
    tensor->rank = (int)rank;
    if (device == QS_TORCH_CUDA && !torch.aoti_torch_get_device_index(handle, &tensor->device))
        tensor->place = QS_ON_GPU;
}

/* A view's own grad_fn is never asked for: PyTorch would rebuild it, and may throw. */
bool qs_torch_is_parameter(qs_torch_tensor handle)
{
    return autograd.requires_grad && autograd.requires_grad(*(const void **)handle) &&
           !*autograd.grad_fn(autograd.is_view(handle) ? autograd.base(handle) : handle);
}

bool qs_torch_hold_tensor(qs_torch_tensor *handle)
{
    return torch.aoti_torch_new_tensor_handle(*handle, handle) == QS_TORCH_SUCCESS;
}

void qs_torch_release_tensor(qs_torch_tensor handle)
{
    torch.aoti_torch_delete_tensor_object(handle);
}

static void resolve_stream(void)
{
    get_stream = dlsym(qs_library_scope("libtorch_cuda.so"), "aoti_torch_get_current_cuda_stream");
}

bool qs_torch_stream(int device, void **stream)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, resolve_stream);
    return get_stream && get_stream(device, stream) == QS_TORCH_SUCCESS;
}
