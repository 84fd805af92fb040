/* A host with no Python for the stand-in dispatcher, so that it can run under an emulator. */
#include <stdbool.h>

bool run_dispatcher(const char *change);

int main(void)
{
    return !run_dispatcher("");
}
