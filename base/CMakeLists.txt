file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(base STATIC ${sources})
target_link_libraries(base PUBLIC ${CMAKE_DL_LIBS} pthread)
