# PCRE2 matches compressed-tensors' Python patterns. It is linked statically, as Jansson is.
find_library(QUANTSAN_PCRE2 libpcre2-8.a REQUIRED)
find_path(QUANTSAN_PCRE2_INCLUDE pcre2.h REQUIRED)
target_include_directories(command_core SYSTEM PUBLIC "${QUANTSAN_PCRE2_INCLUDE}")
target_link_libraries(command_core PUBLIC "${QUANTSAN_PCRE2}")

# The scan's loops have to be vectorised to keep up with the page cache.
set_source_files_properties(checkpoint/scan/statistics.c PROPERTIES COMPILE_OPTIONS -O3)
