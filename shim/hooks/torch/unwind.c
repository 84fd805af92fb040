/* Forwards the two libgcc_s functions that -fexceptions code needs to the unwinder that PyTorch
 * throws with. The shim must not link libgcc_s, and a static copy would abort on another unwinder's
 * context. */
#include "shim/hooks/torch/unwind.h"

#include <dlfcn.h>

/* <unwind.h> would declare the second one as exported. */
struct exception;
struct context;
typedef int personality(int version, int actions, unsigned long exception_class,
                        struct exception *exception, struct context *context);
typedef void resume(struct exception *exception);

personality qs_personality __asm__("__gcc_personality_v0");
resume qs_resume __asm__("_Unwind_Resume");

static personality *real_personality;
static resume *real_resume;

bool qs_torch_find_unwinder(void *scope)
{
    real_personality = dlsym(scope, "__gcc_personality_v0");
    real_resume = dlsym(scope, "_Unwind_Resume");
    return real_personality && real_resume;
}

int qs_personality(int version, int actions, unsigned long exception_class,
                   struct exception *exception, struct context *context)
{
    return real_personality(version, actions, exception_class, exception, context);
}

void qs_resume(struct exception *exception)
{
    real_resume(exception);
}
