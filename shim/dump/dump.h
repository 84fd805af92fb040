/* QUANTSAN_DUMP: saves the operands of a process's first error. The protocol with the device is in
 * device/protocol/dump_buffer.h. */
#pragma once

#include "device/protocol/dump_buffer.h"

/* Memory for one executor's dump, set aside now. Null if no dump is wanted, or after a message. */
struct qs_dump_buffer *qs_dump_buffer_new(void);
void qs_dump_buffer_free(struct qs_dump_buffer *dump_buffer);

/* Whether a dump is wanted and not yet made, so that calls must be saved. */
bool qs_dump_is_pending(void);

/* For the reporter, before the record is marked as taken. If this is the error to be saved, its
 * operands are copied, and the path that qs_dump_write will give them is returned. Else null. */
const char *qs_dump_take(const struct qs_record *record);

/* `finding` is the error's line of the log. */
void qs_dump_write(const char *finding);

/* At exit: lets a file that is being written be finished. */
void qs_dump_await(void);

/* For the child of a fork. */
void qs_dump_forget(void);
