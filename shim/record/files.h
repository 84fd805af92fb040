/* The files of the record, in a folder beside the log. The reporter's lock guards all of this. */
#pragma once

#include "device/protocol/samples.h"

/* Writes a site's sample of this number. The first failure gets a message. */
bool qs_write_sample(const struct qs_sample *sample, uint32_t number);

void qs_delete_sample(uint32_t site, uint32_t number);
