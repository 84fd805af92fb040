/* Writes a dump: its tensors, with the call and the finding as metadata. */
#include <stdio.h>

#include "shim/dump/contents.h"

/* Room for every name to be escaped. Untouched pages cost nothing. */
static char description[1 << 18];

bool qs_write_dump(const struct qs_dump *dump, const char *finding, const char *path)
{
    qs_describe_call(dump, &QS_LINE(description));
    char version[16];
    snprintf(version, sizeof version, "%d", QS_DUMP_VERSION);
    const char *const metadata[][2] = {{"quantsan_dump", version},
                                       {"version", QS_VERSION},
                                       {"call", description},
                                       {"finding", finding},
                                       {0}};
    return qs_write_tensor_file(
        &(struct qs_tensor_file){dump->tensors, QS_DUMPED_COUNT, metadata, true}, path);
}
