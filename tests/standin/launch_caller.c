/* An extension that links the driver, and looks symbols up from its own scope. */
#include <cuda.h>
#include <dlfcn.h>
#include <errno.h>

__typeof__(cuLaunchKernel) cuLaunchKernel_ptsz;
__typeof__(cuLaunchKernelEx) cuLaunchKernelEx_ptsz;

/* As the loader bound them. */
void *const linked[] = {cuLaunchKernel, cuLaunchKernel_ptsz, cuLaunchKernelEx,
                        cuLaunchKernelEx_ptsz};

struct lookup {
    void *found;
    const char *error;
    int error_number;
};

void look_up(void *handle, const char *name, struct lookup *lookup)
{
    dlerror();
    errno = EDOM;
    lookup->found = dlsym(handle, name);
    lookup->error_number = errno;
    lookup->error = dlerror();
}
