# The Python that runs the tests, and the headers of the TVM-FFI that it has installed.
set(QUANTSAN_PYTHON python3 CACHE STRING "A Python with the packages of requirements/test.txt")
execute_process(
    COMMAND "${QUANTSAN_PYTHON}" -c
            "import importlib.util as u; print(u.find_spec('tvm_ffi').submodule_search_locations[0])"
    OUTPUT_VARIABLE tvm_ffi_folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

# Modules leave TVM-FFI's symbols undefined, as FlashInfer's do: the runtime is loaded RTLD_GLOBAL.
add_library(tvm_ffi_headers INTERFACE)
target_include_directories(tvm_ffi_headers SYSTEM INTERFACE "${tvm_ffi_folder}/include")

function(add_tvm_ffi_module name)
    add_library(${name} MODULE ${ARGN})
    set_target_properties(${name} PROPERTIES PREFIX "")
    target_link_libraries(${name} PRIVATE tvm_ffi_headers)
endfunction()
