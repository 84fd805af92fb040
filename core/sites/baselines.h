/* Hands out the cells of an executor's pool for the check for drift. */
#pragma once

#include "device/protocol/job.h"

/* Gives a job that has its memory the cells of its site and of its weights. Returns false, and
 * leaves it watching nothing, if the pool is used up. */
bool qs_baselines_attach(struct qs_job_header *header);

void qs_baselines_forget(void);
