/* Online quantization. An engine passes weights through the same quantizers as activations, before
 * the run is armed, and only what runs afterwards shows which of the two a call was given. */
#pragma once

#include "core/sites/sites.h"

enum qs_quantized { QS_NOT_KNOWN_YET, QS_A_WEIGHT, QS_AN_ACTIVATION };

/* Sees every call. Returns a number for a quantizer call whose input may be a weight, else 0. */
uint32_t qs_loading_note_call(const struct qs_call *call, const struct qs_primary_operands *primary,
                              bool site_is_new);

/* Takes no lock. With `at_exit`, the answer is never QS_NOT_KNOWN_YET. */
enum qs_quantized qs_loading_verdict(uint32_t number, bool at_exit);

void qs_loading_forget(void);
