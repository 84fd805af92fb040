file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(core STATIC ${sources})
target_link_libraries(core PUBLIC base)
