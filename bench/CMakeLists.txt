add_tvm_ffi_module(probe probe.c)
add_fatbin(baselines baselines.fatbin baselines.cu)
add_executable(launch launch.c)
target_link_libraries(launch PRIVATE cuda_headers ${CMAKE_DL_LIBS})
