/* Holds the shim's own declarations of TVM-FFI's ABI to the real headers. It passes by compiling.
 */
#include "shim/hooks/tvm_ffi/abi.h"

#include <tvm/ffi/c_api.h>

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours)
#define SAME_FIELD(ours, our_field, theirs, their_field)                                           \
    SAME(offsetof(struct ours, our_field), offsetof(theirs, their_field))

SAME(QS_TVM_MAJOR, TVM_FFI_VERSION_MAJOR);
SAME(QS_TVM_MINOR, TVM_FFI_VERSION_MINOR);
SAME(sizeof(struct qs_tvm_version), sizeof(TVMFFIVersion));

SAME(QS_TVM_NONE, kTVMFFINone);
SAME(QS_TVM_INT, kTVMFFIInt);
SAME(QS_TVM_BOOL, kTVMFFIBool);
SAME(QS_TVM_FLOAT, kTVMFFIFloat);
SAME(QS_TVM_DLTENSOR, kTVMFFIDLTensorPtr);
SAME(QS_TVM_C_STRING, kTVMFFIRawStr);
SAME(QS_TVM_INLINE_STRING, kTVMFFISmallStr);
SAME(QS_TVM_FIRST_OBJECT, kTVMFFIStaticObjectBegin);
SAME(QS_TVM_STRING, kTVMFFIStr);
SAME(QS_TVM_FUNCTION, kTVMFFIFunction);
SAME(QS_TVM_TENSOR, kTVMFFITensor);
SAME(QS_TVM_ARRAY, kTVMFFIArray);
SAME(QS_TVM_MODULE, kTVMFFIModule);
SAME(QS_TVM_LIST, kTVMFFIList);
SAME(QS_TVM_DICT, kTVMFFIDict);

SAME(sizeof(struct qs_tvm_any), sizeof(TVMFFIAny));
SAME_FIELD(qs_tvm_any, inline_length, TVMFFIAny, small_str_len);
SAME_FIELD(qs_tvm_any, pointer, TVMFFIAny, v_ptr);
SAME_FIELD(qs_tvm_any, text, TVMFFIAny, v_bytes);
SAME(sizeof(struct qs_tvm_object), sizeof(TVMFFIObject));
SAME_FIELD(qs_tvm_object, references, TVMFFIObject, combined_ref_count);
SAME_FIELD(qs_tvm_sequence, data, TVMFFIByteArray, data);
SAME_FIELD(qs_tvm_sequence, size, TVMFFIByteArray, size);
SAME_FIELD(qs_tvm_sequence, data, TVMFFISeqCell, data);
SAME_FIELD(qs_tvm_sequence, size, TVMFFISeqCell, size);

SAME(QS_DL_CPU, kDLCPU);
SAME(QS_DL_CUDA, kDLCUDA);
SAME(QS_DL_INT, kDLInt);
SAME(QS_DL_UINT, kDLUInt);
SAME(QS_DL_FLOAT, kDLFloat);
SAME(QS_DL_BFLOAT, kDLBfloat);
SAME(QS_DL_FIRST_FP8, kDLFloat8_e3m4);
SAME(QS_DL_E4M3, kDLFloat8_e4m3fn);
SAME(QS_DL_E5M2, kDLFloat8_e5m2);
SAME(QS_DL_E8M0, kDLFloat8_e8m0fnu);
SAME(QS_DL_E2M1, kDLFloat4_e2m1fn);
SAME_FIELD(qs_dl_tensor, device_type, DLTensor, device.device_type);
SAME_FIELD(qs_dl_tensor, device_id, DLTensor, device.device_id);
SAME_FIELD(qs_dl_tensor, rank, DLTensor, ndim);
SAME_FIELD(qs_dl_tensor, code, DLTensor, dtype.code);
SAME_FIELD(qs_dl_tensor, bits, DLTensor, dtype.bits);
SAME_FIELD(qs_dl_tensor, lanes, DLTensor, dtype.lanes);
SAME_FIELD(qs_dl_tensor, shape, DLTensor, shape);
SAME_FIELD(qs_dl_tensor, strides, DLTensor, strides);
SAME_FIELD(qs_dl_tensor, byte_offset, DLTensor, byte_offset);
