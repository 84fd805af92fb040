add_tvm_ffi_module(host_gemm host_gemm/host_gemm.c)
target_link_libraries(host_gemm PRIVATE m)
