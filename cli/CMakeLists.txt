# The archive, so that an installed command needs glibc alone, as the shim does.
find_library(QUANTSAN_JANSSON libjansson.a REQUIRED)
find_path(QUANTSAN_JANSSON_INCLUDE jansson.h REQUIRED)

file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM command_sources "${CMAKE_CURRENT_SOURCE_DIR}/main.c")
add_library(command_core STATIC ${command_sources})
target_include_directories(command_core SYSTEM PUBLIC "${QUANTSAN_JANSSON_INCLUDE}")
file(RELATIVE_PATH to_libraries "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
target_compile_definitions(command_core PUBLIC QS_LIBRARIES_FROM_COMMAND="${to_libraries}")
target_link_libraries(command_core PUBLIC core cuda_headers "${QUANTSAN_JANSSON}" m)

add_executable(command main.c)
target_link_libraries(command PRIVATE command_core)
set_target_properties(command PROPERTIES
    OUTPUT_NAME quantsan RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

# What a command's own folder has to build or link.
file(GLOB parts CONFIGURE_DEPENDS */*.cmake)
foreach(part IN LISTS parts)
    include("${part}")
endforeach()
