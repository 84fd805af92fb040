/* Describes a quantizer: which of its operands are source and result, and how the
 * result is decoded. */
#pragma once

#include "device/protocol/mailbox.h"
#include "device/protocol/quantizer.h"

enum { QS_NO_OPERAND = -1 };

struct qs_quantization {
    int source, result, scales;               /* among the call's operands */
    enum qs_format code_format, scale_format; /* no operand of a fake quantizer has these */
    bool is_static;                           /* no block scales, only the global one */
    int64_t block;
    double epsilon;

    struct qs_label global_label; /* with no name if there is no global scale */
    enum qs_global_form global_form;
    const float *global; /* if null, `global_number` is the scale */
    int64_t global_count;
    double global_number;
};
