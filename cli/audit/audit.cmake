# For compressed-tensors' patterns, which are Python's. The archive, as with Jansson.
find_library(QUANTSAN_PCRE2 libpcre2-8.a REQUIRED)
find_path(QUANTSAN_PCRE2_INCLUDE pcre2.h REQUIRED)
target_include_directories(command_core SYSTEM PUBLIC "${QUANTSAN_PCRE2_INCLUDE}")
target_link_libraries(command_core PUBLIC "${QUANTSAN_PCRE2}")

# Its loops have to be vectorised to keep up with the page cache.
set_source_files_properties(audit/measure/survey.c PROPERTIES COMPILE_OPTIONS -O3)

# The command with sanitizers in all that reads a checkpoint, for tests/test_audit_fuzz.py.
if(QUANTSAN_TESTS)
    file(GLOB_RECURSE readers CONFIGURE_DEPENDS audit/*.c safetensors/*.c)
    add_executable(sanitized_command main.c ${readers})
    set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
    target_compile_options(sanitized_command PRIVATE -O1 ${sanitizers})
    target_link_options(sanitized_command PRIVATE ${sanitizers})
    target_link_libraries(sanitized_command PRIVATE command_core)
    set_target_properties(sanitized_command PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
