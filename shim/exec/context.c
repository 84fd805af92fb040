/* Finds a call's context and sets it up. Set-up is the only time that the shim allocates or waits,
 * and it waits on a stream of its own. */
#include "shim/exec/context.h"

#include <errno.h>

#include "base/message.h"
#include "base/runtime.h"
#include "shim/dump/dump.h"
#include "shim/per_process.h"
#include "shim/record/record.h"
#include "shim/report/reporter.h"

extern const unsigned char qs_kernels_fatbin[];

enum { MAX_CONTEXTS = QS_MAX_MAILBOXES - 1 }; /* the host executor has the other mailbox */
enum { BLOCKS_PER_MULTIPROCESSOR = 4 };

struct device_block {
    struct qs_memory memory;
    struct qs_scratch scratch[QS_SCRATCH_SLOTS];
};
_Static_assert(sizeof(struct device_block) <= 62 << 20, "docs/performance.md gives this size");

static QS_PER_PROCESS pthread_mutex_t set_up_lock = PTHREAD_MUTEX_INITIALIZER;
static QS_PER_PROCESS CUlibrary library;
static struct qs_context *contexts[MAX_CONTEXTS];
static QS_PER_PROCESS atomic_int context_count;

bool qs_context_enter(CUcontext handle)
{
    CUcontext current = NULL;
    QS_ASK(cuCtxGetCurrent, &current);
    return current != handle && QS_MUST(cuCtxPushCurrent_v2, handle);
}

void qs_context_leave(bool pushed)
{
    CUcontext popped;
    if (pushed)
        QS_MUST(cuCtxPopCurrent_v2, &popped);
}

static bool load_kernel(const char *name, CUfunction *function)
{
    CUkernel kernel;
    return (library || QS_MUST(cuLibraryLoadData, &library, qs_kernels_fatbin, NULL, NULL, 0, NULL,
                               NULL, 0)) &&
           QS_MUST(cuLibraryGetKernel, &kernel, library, name) &&
           QS_MUST(cuKernelGetFunction, function, kernel);
}

static bool describe(struct qs_context *context)
{
    CUdevice device;
    int multiprocessors = 0, compiled_for = 0;
    bool described = QS_MUST(cuCtxGetDevice, &device) &&
                     QS_MUST(cuDeviceGetAttribute, &multiprocessors,
                             CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device) &&
                     QS_MUST(cuDeviceGetAttribute, &context->generation,
                             CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) &&
                     QS_MUST(cuFuncGetAttribute, &compiled_for, CU_FUNC_ATTRIBUTE_PTX_VERSION,
                             context->short_kernel);
    context->multiprocessors = multiprocessors;
    context->full_grid = multiprocessors * BLOCKS_PER_MULTIPROCESSOR - 1;
    context->kernels_wait = compiled_for >= 90;
    return described;
}

static bool zero(CUdeviceptr address, size_t bytes)
{
    CUstream stream;
    if (!QS_MUST(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING))
        return false;
    bool zeroed =
        QS_MUST(cuMemsetD8Async, address, 0, bytes, stream) && QS_MUST(cuStreamSynchronize, stream);
    QS_ASK(cuStreamDestroy_v2, stream);
    return zeroed;
}

static bool allocate(struct qs_context *context)
{
    CUdeviceptr address;
    if (!QS_MUST(cuMemAlloc_v2, &address, sizeof(struct device_block)))
        return false;
    struct device_block *block = (struct device_block *)address;
    context->memory = &block->memory;
    context->scratch.slots = block->scratch;
    return zero(address, sizeof *block);
}

/* The pages are the shim's own, so the reporter can still read them once the context is gone. */
static bool map_mailbox(struct qs_context *context)
{
    struct qs_mailbox *mailbox = qs_reporter_new_mailbox();
    if (!mailbox) {
        qs_process_stop_checking("allocating a mailbox", errno);
        return false;
    }
    CUdeviceptr address;
    if (!QS_MUST(cuMemHostRegister_v2, mailbox, sizeof *mailbox, CU_MEMHOSTREGISTER_DEVICEMAP) ||
        !QS_MUST(cuMemHostGetDevicePointer_v2, &address, mailbox, 0))
        return false;
    context->mailbox = (struct qs_mailbox *)address;
    return true;
}

/* If this fails, checking goes on without dumps. */
static void map_dump_buffer(struct qs_context *context)
{
    struct qs_dump_buffer *dump_buffer = qs_dump_buffer_new();
    if (!dump_buffer)
        return;
    CUdeviceptr address;
    CUresult result = qs_driver.cuMemHostRegister_v2(dump_buffer, sizeof *dump_buffer,
                                                     CU_MEMHOSTREGISTER_DEVICEMAP);
    if (result != CUDA_SUCCESS) {
        qs_say("QUANTSAN_DUMP: cuMemHostRegister failed (%d). Nothing will be saved.", result);
        qs_dump_buffer_free(dump_buffer);
    } else if (QS_MUST(cuMemHostGetDevicePointer_v2, &address, dump_buffer, 0)) {
        context->dump_buffer = (struct qs_dump_buffer *)address;
        context->dump_buffer_on_host = dump_buffer;
    }
}

/* If memory is short, checking goes on without recording. */
static void add_recorder(struct qs_context *context)
{
    struct qs_sample_ring *ring = qs_reporter_new_ring();
    if (!ring)
        return;
    CUdeviceptr recorder, mapped;
    if (qs_driver.cuMemHostRegister_v2(ring, sizeof *ring, CU_MEMHOSTREGISTER_DEVICEMAP) !=
            CUDA_SUCCESS ||
        qs_driver.cuMemAlloc_v2(&recorder, sizeof *context->recorder) != CUDA_SUCCESS) {
        qs_record_give_up("the driver has no memory for it");
    } else if (QS_MUST(cuMemHostGetDevicePointer_v2, &mapped, ring, 0) &&
               zero(recorder, sizeof *context->recorder)) {
        context->recorder = (struct qs_recorder *)recorder;
        context->ring = (struct qs_sample_ring *)mapped;
    }
}

/* The first hooked call may be inside a capture, where only relaxed mode allows all this. */
static bool set_up(struct qs_context *context)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!QS_MUST(cuThreadExchangeStreamCaptureMode, &mode))
        return false;
    bool pushed = qs_context_enter(context->handle);
    bool ready = !qs_process_stopped() &&
                 load_kernel("quantsan_check_short", &context->short_kernel) &&
                 load_kernel("quantsan_check_medium", &context->medium_kernel) &&
                 load_kernel("quantsan_check_long", &context->long_kernel) &&
                 load_kernel("quantsan_weight_probe", &context->probe_kernel) &&
                 describe(context) && allocate(context) && map_mailbox(context);
    if (ready) {
        map_dump_buffer(context);
        add_recorder(context);
    }
    qs_context_leave(pushed);
    return QS_MUST(cuThreadExchangeStreamCaptureMode, &mode) && ready;
}

static struct qs_context *find(unsigned long long id)
{
    for (int i = 0; i < context_count; i++)
        if (contexts[i]->id == id)
            return contexts[i];
    return NULL;
}

static enum qs_outcome add(CUcontext handle, unsigned long long id, struct qs_context **added)
{
    struct qs_context *context = context_count < MAX_CONTEXTS ? calloc(1, sizeof *context) : NULL;
    if (!context)
        return QS_OVER_LIMIT;
    context->handle = handle;
    context->id = id;
    if (!set_up(context)) {
        free(context);
        return QS_STOPPED;
    }
    *added = contexts[context_count] = context;
    context_count++;
    return QS_CHECKED;
}

/* Memory of the device is in use, so its primary context outlives this reference. */
static CUcontext primary_context(int device)
{
    CUcontext handle;
    if (!QS_ASK(cuDevicePrimaryCtxRetain, &handle, device))
        return NULL;
    QS_ASK(cuDevicePrimaryCtxRelease_v2, device);
    return handle;
}

/* A default stream belongs to whatever context is current when the library launches. That is the
 * primary context of the operands' device if another device, or none, is current now. */
static CUcontext handle_of(const struct qs_call *call)
{
    CUcontext handle = NULL;
    CUstream stream = call->stream;
    if (stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD)
        return QS_ASK(cuStreamGetCtx, stream, &handle) ? handle : NULL;

    int device = call->device;
    CUdevice current;
    if (QS_ASK(cuCtxGetDevice, &current) && (device == QS_CURRENT_DEVICE || device == current))
        return QS_ASK(cuCtxGetCurrent, &handle) ? handle : NULL;
    if (device == QS_CURRENT_DEVICE &&
        !QS_ASK(cuPointerGetAttribute, &device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                (CUdeviceptr)call->operands[0].view.data))
        return NULL;
    return primary_context(device);
}

enum qs_outcome qs_context_of(const struct qs_call *call, struct qs_context **context)
{
    if (!qs_driver_load())
        return QS_STOPPED;
    CUcontext handle = handle_of(call);
    unsigned long long id;
    if (!handle || !QS_ASK(cuCtxGetId, handle, &id))
        return QS_BAD_STREAM;
    *context = find(id);
    if (*context)
        return QS_CHECKED;

    pthread_mutex_lock(&set_up_lock);
    *context = find(id);
    enum qs_outcome outcome = *context ? QS_CHECKED : add(handle, id, context);
    pthread_mutex_unlock(&set_up_lock);
    return outcome;
}
