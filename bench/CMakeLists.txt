add_tvm_ffi_module(probe probe.c)
add_fatbin(baselines baselines.fatbin baselines.cu)
