/* Which of the model's float parameters unchecked kernels have read, and between which sites. */
#pragma once

#include "core/call/call.h"
#include "device/protocol/job.h"

/* For the thread that finds names: each of the model's parameters, and then the end of the list.
 * Those that were not listed again are gone. `columns` is 0 for a vector. */
void qs_parameter_list(const void *address, const char *name, enum qs_format format,
                       uint64_t elements, uint64_t columns);
void qs_parameters_listed(void);

/* Whether the GPU may read these bytes. The list is renewed too seldom to say. */
typedef bool qs_is_mapped(const void *address, uint64_t bytes);

/* For each address that an unchecked kernel may read. */
void qs_parameter_note_read(const void *address, qs_is_mapped *is_mapped);

/* For each checked call: tells its checks which parameters were read lately. */
void qs_parameters_attach(const struct qs_job_header *header, bool is_new_site);

void qs_parameters_forget(void);
