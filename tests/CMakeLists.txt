enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
find_package(cmocka REQUIRED)

add_library(standin_driver SHARED standin/driver.c standin/driver_kernels.c
    standin/driver_streams.c standin/driver_graphs.c standin/driver_blocks.c)
# As in the real driver, calls within it cannot be interposed.
target_link_options(standin_driver PRIVATE LINKER:-Bsymbolic-functions)
target_link_libraries(standin_driver PRIVATE cuda_headers)
target_compile_options(standin_driver PRIVATE -Wno-unused-parameter)
set_target_properties(standin_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(standin_cupti SHARED standin/cupti.c)
target_link_libraries(standin_cupti PRIVATE cuda_headers)
target_compile_options(standin_cupti PRIVATE -Wno-unused-parameter)
set_target_properties(standin_cupti PROPERTIES
    OUTPUT_NAME cupti SOVERSION 13 LIBRARY_OUTPUT_DIRECTORY cupti)

add_library(c10_cuda MODULE standin/c10_cuda.c)
set_target_properties(c10_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY pytorch)

add_library(launch_caller MODULE standin/launch_caller.c)
target_link_libraries(launch_caller PRIVATE cuda_headers standin_driver ${CMAKE_DL_LIBS})
set_target_properties(launch_caller PROPERTIES PREFIX "" SKIP_BUILD_RPATH ON)

# The hooks alone at -O0, where no call becomes a jump by luck.
get_target_property(hook_sources quantsan SOURCES)
list(FILTER hook_sources INCLUDE REGEX "/shim/hooks/(launch|pybind|torch)/")
add_library(unoptimised_hooks MODULE ${hook_sources})
target_compile_options(unoptimised_hooks PRIVATE -O0)
set_source_files_properties(../shim/hooks/torch/call.c PROPERTIES COMPILE_OPTIONS -fexceptions)
target_link_libraries(unoptimised_hooks PRIVATE shim_core)
set_target_properties(unoptimised_hooks PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden)

foreach(major 12 13)
    add_library(standin_cublaslt_${major} SHARED standin/cublaslt.c)
    target_compile_definitions(standin_cublaslt_${major} PRIVATE MAJOR=${major})
    target_compile_options(standin_cublaslt_${major} PRIVATE -Wno-unused-parameter)
    target_link_libraries(standin_cublaslt_${major} PRIVATE cuda_headers)
    # Gives every symbol the soname as its version, as NVIDIA's library has.
    target_link_options(standin_cublaslt_${major} PRIVATE LINKER:--default-symver)
    set_target_properties(standin_cublaslt_${major} PROPERTIES
        OUTPUT_NAME cublasLt SOVERSION ${major} LIBRARY_OUTPUT_DIRECTORY cublaslt_${major})

    add_library(matmul_caller_${major} MODULE standin/matmul_caller.c)
    target_link_libraries(matmul_caller_${major} PRIVATE cuda_headers standin_cublaslt_${major})
    set_target_properties(matmul_caller_${major} PROPERTIES PREFIX "" SKIP_BUILD_RPATH ON)
endforeach()

add_executable(server standin/server.c)
target_include_directories(server PRIVATE ../include)
target_link_libraries(server PRIVATE cuda_headers standin_driver standin_cublaslt_13 pthread
    ${CMAKE_DL_LIBS})

foreach(preload rival scarcity)
    add_library(${preload} MODULE standin/${preload}.c)
    target_link_libraries(${preload} PRIVATE cuda_headers ${CMAKE_DL_LIBS})
    set_target_properties(${preload} PROPERTIES PREFIX "")
endforeach()

add_tvm_ffi_module(standin_module standin/module.cc)

add_library(api_caller MODULE standin/api_caller.c)
target_include_directories(api_caller PRIVATE ../include)
target_link_libraries(api_caller PRIVATE ${CMAKE_DL_LIBS})

add_library(decode MODULE unit/decode.c)

add_library(tvm_ffi_abi OBJECT abi/tvm_ffi_abi.c)
target_link_libraries(tvm_ffi_abi PRIVATE shim_core tvm_ffi_headers)
add_library(cublaslt_abi OBJECT abi/cublaslt_abi.c)
target_link_libraries(cublaslt_abi PRIVATE cuda_headers)

include(torch.cmake)
include(unit/call_fields.cmake)

foreach(name compaction formats line)
    add_executable(test_${name} unit/test_${name}.c)
    target_link_libraries(test_${name} PRIVATE shim_core cmocka)
    add_test(NAME unit.${name} COMMAND test_${name})
    set_tests_properties(unit.${name} PROPERTIES LABELS quick)
endforeach()

file(GLOB inductor_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/shim/hooks/launch/inductor/*.c")
add_executable(inductor_directions unit/inductor_directions.c ${inductor_sources}
    ../shim/hooks/launch/kernel_images.c ../shim/hooks/launch/triton/cache.c)
target_compile_options(inductor_directions PRIVATE -ffunction-sections)
target_link_options(inductor_directions PRIVATE "LINKER:--gc-sections")
target_link_libraries(inductor_directions PRIVATE shim_core)

# Arguments after the marker go to pytest.
function(add_pytest name marker)
    add_test(NAME ${name} COMMAND "${QUANTSAN_PYTHON}" -m pytest -q -m "${marker}" ${ARGN}
             WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 3600 ENVIRONMENT
        "QUANTSAN_BUILD=${PROJECT_BINARY_DIR};QUANTSAN_CUDA_INCLUDE=${QUANTSAN_CUDA_INCLUDE}")
endfunction()

file(GLOB python_tests CONFIGURE_DEPENDS */test_*.py)
list(FILTER python_tests EXCLUDE REGEX "/tests/gpu/|/test_sanitizers.py$")
foreach(file IN LISTS python_tests)
    cmake_path(GET file STEM name)
    string(REPLACE test_ "" name ${name})
    add_pytest(${name} "not gpu" ${file})
endforeach()

# Each topic that is rerun under ASan has its own entry, so that the topics run in parallel.
set(rerun tests/project/test_sanitizers.py::test_a_topic_passes_under_asan_and_ubsan)
add_pytest(sanitizers "not gpu" tests/project/test_sanitizers.py --deselect ${rerun})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS project/test_sanitizers.py)
file(STRINGS project/test_sanitizers.py topics REGEX "^TOPICS = \".*\"$")
string(REGEX MATCHALL "[a-z0-9_]+" topics "${topics}")
if(NOT topics)
    message(FATAL_ERROR "test_sanitizers.py must give TOPICS as one string on one line")
endif()
foreach(topic IN LISTS topics)
    add_pytest(asan.${topic} "not gpu" "${rerun}[${topic}]")
    set_tests_properties(asan.${topic} PROPERTIES COST 60)
endforeach()

# CTest starts the costliest entries first, so that no core is left idle behind a long last one.
# The first group makes builds or checkpoints of its own.
set_tests_properties(audit_exporters audit_exports fuzz loader sanitizers wheels
    PROPERTIES COST 300)
set_tests_properties(audit_fuzz cpython failures ffi_rules fused_moe inductor torch_hook torch_rules
    PROPERTIES COST 80)

add_pytest(quick quick --numprocesses auto --dist worksteal)
set_tests_properties(quick PROPERTIES LABELS quick RUN_SERIAL ON)

# The same tests on the real driver, then those that need PyTorch and FlashInfer.
add_pytest(gpu.executor gpu --ignore=tests/gpu)
add_pytest(gpu.libraries gpu tests/gpu)
set_tests_properties(gpu.executor gpu.libraries PROPERTIES LABELS gpu RUN_SERIAL ON)
