# Finds nvcc and the CUDA headers. Nothing links against the toolkit, so NVIDIA's wheels are enough,
# and CMake's CUDA language, which needs a linkable runtime, is not enabled.
find_program(QUANTSAN_NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin REQUIRED)
file(REAL_PATH "${QUANTSAN_NVCC}" nvcc_path)
cmake_path(GET nvcc_path PARENT_PATH nvcc_folder)
# The nvcc on PATH may be a wrapper script outside the toolkit.
find_path(QUANTSAN_CUDA_INCLUDE cublasLt.h HINTS "${nvcc_folder}/../include"
          PATHS /usr/local/cuda/include REQUIRED)

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE "${QUANTSAN_CUDA_INCLUDE}")

set(QUANTSAN_ARCHITECTURES "80;90;100;120" CACHE STRING
    "GPU generations to carry machine code for; the first is also carried as PTX")

# Compiles one CUDA file to a fatbin in the current build folder.
function(add_fatbin target output source)
    list(GET QUANTSAN_ARCHITECTURES 0 oldest)
    set(flags "-gencode=arch=compute_${oldest},code=compute_${oldest}")
    foreach(architecture IN LISTS QUANTSAN_ARCHITECTURES)
        list(APPEND flags "-gencode=arch=compute_${architecture},code=sm_${architecture}")
    endforeach()
    add_custom_command(
        OUTPUT "${output}"
        COMMAND "${QUANTSAN_NVCC}" -fatbin --threads 0 -Werror all-warnings ${flags}
                "-I${PROJECT_SOURCE_DIR}" "-I${PROJECT_BINARY_DIR}/generated"
                -MD -MF "${output}.d" -o "${CMAKE_CURRENT_BINARY_DIR}/${output}"
                "${CMAKE_CURRENT_SOURCE_DIR}/${source}"
        DEPENDS "${source}"
        DEPFILE "${CMAKE_CURRENT_BINARY_DIR}/${output}.d"
        VERBATIM)
    add_custom_target(${target} ALL DEPENDS "${output}")
endfunction()
