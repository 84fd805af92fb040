# The page's style sheet, as the bytes of an array.
file(READ "${CMAKE_CURRENT_LIST_DIR}/page.css" style HEX)
string(REGEX REPLACE ".." "0x\\0," style "${style}")
file(CONFIGURE OUTPUT page_style.inc CONTENT "${style}\n")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/page.css")
target_include_directories(command_core PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
