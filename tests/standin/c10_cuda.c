/* Stands in for PyTorch's libc10_cuda.so, of which the shim asks only whether it is loaded. */
const char standin_c10_cuda[] = "";
