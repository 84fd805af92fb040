# device/dispatch.h includes this list, so that a new check's header needs no line of its own.
file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" checks/*.h)
list(TRANSFORM headers REPLACE ".+" "#include \"\\0\"\n")
list(JOIN headers "" includes)
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/generated/device_checks.h" CONTENT "${includes}")

set(QUANTSAN_FATBIN "" CACHE FILEPATH "The kernels.fatbin of another build of this source, to reuse")
if(QUANTSAN_FATBIN)
    configure_file("${QUANTSAN_FATBIN}" kernels.fatbin COPYONLY)
    add_custom_target(kernels)
else()
    add_fatbin(kernels kernels.fatbin kernels.cu)
endif()
