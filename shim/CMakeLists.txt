file(GLOB rule_files CONFIGURE_DEPENDS rules/builtin/*.rules)
add_custom_command(
    OUTPUT builtin.rules
    COMMAND "${CMAKE_COMMAND}" -E cat ${rule_files} > builtin.rules
    DEPENDS ${rule_files})
set_source_files_properties(embedded.S PROPERTIES OBJECT_DEPENDS
    "${PROJECT_BINARY_DIR}/device/kernels.fatbin;${CMAKE_CURRENT_BINARY_DIR}/builtin.rules")

# All but the hooks, which unit tests must not be caught by.
add_library(shim_core STATIC
    call.c check.c embedded.S options.c process.c symbols.c
    exec/context.c exec/cuda.c exec/driver.c exec/host.c exec/scratch.c
    plan/kv_scales.c plan/launches.c plan/lower.c plan/plan.c
    report/control.c report/finding.c report/kv_scales.c report/non_finite.c report/wording.c
    report/line.c report/output.c report/reporter.c report/summary.c
    rules/applies.c rules/bind.c rules/binding.c rules/clause.c rules/parse.c rules/rules.c rules/terms.c
    plan/comparisons.c report/flooring.c rules/quantizes.c
    rules/geometry.c rules/tensor_line.c rules/views.c rules/words.c
    state/arming.c state/coverage.c state/loading.c state/sites.c)
target_sources(shim_core PRIVATE
    grain.c plan/misfits.c report/scale_shape.c rules/grains.c rules/scale_shape.c)
add_dependencies(shim_core kernels)
target_include_directories(shim_core PUBLIC .
    PRIVATE "${CMAKE_CURRENT_BINARY_DIR}" "${PROJECT_BINARY_DIR}/device")
target_compile_definitions(shim_core PRIVATE QS_VERSION="${PROJECT_VERSION}")
target_link_libraries(shim_core PUBLIC checks cuda_headers ${CMAKE_DL_LIBS} pthread)

add_library(quantsan SHARED
    hooks/cublaslt.c hooks/cublaslt_describe.c hooks/exit.c
    hooks/dlsym.c hooks/dlsym_entry.S hooks/driver.c hooks/driver_routes.c hooks/handle_map.c
    hooks/kernel_form.c hooks/kernel_images.c hooks/kernels.c hooks/launch.c hooks/launch_values.c
    hooks/triton_cache.c
    hooks/torch.c hooks/torch_arguments.c hooks/torch_ops.c hooks/torch_register.c
    hooks/torch_runtime.c hooks/torch_schema.c hooks/torch_trampolines.c hooks/torch_unwind.c
    hooks/torch_values.c
    hooks/tvm_ffi.c hooks/tvm_ffi_names.c hooks/tvm_ffi_runtime.c hooks/tvm_ffi_values.c)
set_source_files_properties(hooks/torch.c PROPERTIES COMPILE_OPTIONS -fexceptions)
target_link_libraries(quantsan PRIVATE shim_core)
# nodelete: the reporter thread runs this code until the process ends.
target_link_options(quantsan PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,-z,nodelete,-z,defs")
set_target_properties(quantsan PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}"
    LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(shim_core quantsan PROPERTIES C_VISIBILITY_PRESET hidden)
