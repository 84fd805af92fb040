# What tests the PyTorch hook.
add_library(torch_schema MODULE ../shim/hooks/torch/schema.c)

add_executable(test_torch_schema unit/test_torch_schema.c ../shim/hooks/torch/schema.c)
target_compile_options(test_torch_schema PRIVATE -fsanitize=address,undefined -fno-sanitize-recover)
target_link_options(test_torch_schema PRIVATE -fsanitize=address,undefined)
target_link_libraries(test_torch_schema PRIVATE cmocka)
add_test(NAME unit.torch_schema COMMAND test_torch_schema)
set_tests_properties(unit.torch_schema PROPERTIES LABELS quick)

add_library(standin_dispatcher SHARED standin/dispatcher.c)
target_compile_options(standin_dispatcher PRIVATE -Wno-unused-parameter -fsemantic-interposition)
target_link_libraries(standin_dispatcher PRIVATE -Wl,--no-as-needed gcc_s)
set_target_properties(standin_dispatcher PROPERTIES
    OUTPUT_NAME torch_cpu LIBRARY_OUTPUT_DIRECTORY dispatcher)
add_executable(dispatcher_caller standin/dispatcher_caller.c)
target_link_libraries(dispatcher_caller PRIVATE standin_dispatcher)

# The rest builds against the PyTorch of requirements/torch.txt, which the quick tests do without.
execute_process(
    COMMAND "${QUANTSAN_PYTHON}" -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE torch_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT torch_folder)
    return()
endif()

add_library(torch_headers INTERFACE)
target_include_directories(torch_headers SYSTEM INTERFACE "${torch_folder}/include")

add_library(torch_abi OBJECT abi/torch_abi.cc)
target_link_libraries(torch_abi PRIVATE shim_core torch_headers)

# It targets PyTorch 2.10 and has no RUNPATH, so it loads into any later PyTorch.
add_library(standin_extension MODULE standin/extension.cc)
target_compile_definitions(standin_extension PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
target_link_libraries(standin_extension PRIVATE torch_headers "${torch_folder}/lib/libtorch_cpu.so")
set_target_properties(standin_extension PROPERTIES PREFIX "" SKIP_BUILD_RPATH ON)

add_library(classic_extension MODULE standin/classic_extension.cc)
target_link_libraries(classic_extension PRIVATE torch_headers
    "${torch_folder}/lib/libtorch_cpu.so" "${torch_folder}/lib/libc10.so")

execute_process(
    COMMAND "${QUANTSAN_PYTHON}" -c "import sysconfig; print(sysconfig.get_path('include'))"
    OUTPUT_VARIABLE python_headers OUTPUT_STRIP_TRAILING_WHITESPACE)
add_library(pybind_module MODULE standin/pybind_module.cc)
target_include_directories(pybind_module SYSTEM PRIVATE "${python_headers}")
target_compile_options(pybind_module PRIVATE -Wno-missing-field-initializers)
target_link_libraries(pybind_module PRIVATE torch_headers)
set_target_properties(classic_extension pybind_module PROPERTIES PREFIX "" SKIP_BUILD_RPATH ON)
