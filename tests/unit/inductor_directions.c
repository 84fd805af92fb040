/* Given a cubin's path and the sizes of its kernel's parameters, prints the masks of those that it
 * reads and writes. */
#include <stdio.h>

#include "shim/hooks/launch/inductor/inductor.h"

int main(int count, char **words)
{
    static struct qs_kernel_parameters parameters;
    for (int i = 2; i < count; i++)
        parameters.parameter[parameters.count++].size = strtoul(words[i], NULL, 10);
    CUmodule module = (CUmodule)&parameters;
    qs_image_loaded(module, NULL, words[1]);
    struct qs_inductor_kernel kernel =
        qs_inductor_describe(qs_image_of(module), "triton_", &parameters);
    printf("%llu %llu\n", (unsigned long long)kernel.reads, (unsigned long long)kernel.writes);
    return 0;
}
