/* A library that uses quantsan.h, with its inline functions exported for ctypes. */
#include "quantsan.h"

const struct quantsan_api through_header = {
    quantsan_is_active,  quantsan_check, quantsan_op,    quantsan_region_begin,
    quantsan_region_end, quantsan_arm,   quantsan_disarm};
