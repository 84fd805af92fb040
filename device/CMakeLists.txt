add_library(checks INTERFACE)
target_include_directories(checks INTERFACE .)

add_fatbin(kernels kernels.fatbin kernels.cu)
