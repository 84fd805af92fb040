/* Reads a kernel's signature from the .ttir file beside its cubin in Triton's cache. Triton
 * compiles arguments that are None or 1 into the kernel, so positions alone say nothing. */
#include <dirent.h>
#include <limits.h>
#include <stdio.h>

#include "shim/hooks/launch/kernel_form.h"

struct ttir_info {
    char *signature; /* as in: %x: !tt.ptr<bf16> {...} loc(...), %n: i32 loc(...)) ... */
    long reshaped;
};

static const struct type {
    const char *name;
    size_t size;
    enum qs_declared_type scalar;
    int dtype;
} types[] = {
    {"i1", 1, QS_DECLARED_BOOL, QS_INT8},       {"i8", 1, QS_DECLARED_INT, QS_INT8},
    {"i16", 2, QS_DECLARED_INT, QS_INT16},      {"i32", 4, QS_DECLARED_INT, QS_INT32},
    {"i64", 8, QS_DECLARED_INT, QS_INT64},      {"f32", 4, QS_DECLARED_FLOAT, QS_FP32},
    {"f64", 8, QS_DECLARED_FLOAT, QS_NO_DTYPE}, {"f16", 2, QS_DECLARED_ANY, QS_FP16},
    {"bf16", 2, QS_DECLARED_ANY, QS_BF16},      {"f8E4M3FN", 1, QS_DECLARED_ANY, QS_E4M3},
    {"f8E5M2", 1, QS_DECLARED_ANY, QS_E5M2},
};

/* A reshape ends as in `-> tensor<16x4x16xf32>`. One that ends in 1 only prepares a broadcast. */
static long last_extent(const char *line)
{
    static const char arrow[] = "-> tensor<";
    const char *at = strstr(line, arrow);
    long extent = 0;
    for (at = at ? at + strlen(arrow) : ""; *at >= '0' && *at <= '9';) {
        char *end;
        extent = strtol(at, &end, 10);
        at = end + (*end == 'x');
    }
    return extent > 1 ? extent : 0;
}

FILE *qs_triton_open_ttir(const char *cubin)
{
    char path[PATH_MAX];
    const char *dot = strrchr(cubin, '.');
    snprintf(path, sizeof path, "%.*s.ttir", dot ? (int)(dot - cubin) : 0, cubin);
    return dot ? fopen(path, "re") : NULL;
}

static struct ttir_info read_ttir(const char *cubin)
{
    struct ttir_info ttir = {0};
    FILE *file = qs_triton_open_ttir(cubin);
    if (!file)
        return ttir;
    char *line = NULL;
    /* The headers may turn getline into a symbol that allocations.c does not wrap. */
    for (size_t size = 0; !ttir.reshaped && getdelim(&line, &size, '\n', file) > 0;) {
        const char *function = strstr(line, "tt.func public @");
        if (function && !ttir.signature && strchr(function, '('))
            ttir.signature = strdup(strchr(function, '(') + 1);
        else if (ttir.signature && strstr(line, "tt.reshape "))
            ttir.reshaped = last_extent(line);
    }
    free(line);
    fclose(file);
    return ttir;
}

static bool read_parameter(const char *text, struct qs_kernel_parameter *parameter)
{
    static const char pointer[] = "!tt.ptr<";
    char type[32];
    if (sscanf(text, "%%%63[^:]: %31[^ ,)>]", parameter->name, type) != 2)
        return false;
    bool is_pointer = strncmp(type, pointer, strlen(pointer)) == 0;
    const struct type *known = NULL;
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (strcmp(types[i].name, type + (is_pointer ? strlen(pointer) : 0)) == 0)
            known = &types[i];
    if (!is_pointer && !known)
        return false;
    parameter->type = is_pointer ? QS_DECLARED_TENSOR : known->scalar;
    parameter->dtype = known ? known->dtype : QS_NO_DTYPE;
    return parameter->size == (is_pointer ? sizeof(void *) : known->size);
}

/* Copies the signature's names and types into `parameters`, and frees the signature. */
static bool apply(struct ttir_info ttir, struct qs_kernel_parameters *parameters)
{
    enum { MAX_SCRATCH_POINTERS = 2 };
    bool agrees = ttir.signature != NULL;
    int count = 0;
    for (const char *at = ttir.signature; agrees && (at = strchr(at, '%')); at++)
        agrees = count < parameters->count && read_parameter(at, &parameters->parameter[count++]);
    free(ttir.signature);
    parameters->named = agrees && parameters->count - count <= MAX_SCRATCH_POINTERS;
    if (parameters->named) {
        parameters->count = count;
        parameters->reshaped = ttir.reshaped;
    }
    return parameters->named;
}

static bool agree(const struct qs_kernel_parameters *a, const struct qs_kernel_parameters *b)
{
    bool same = a->count == b->count && a->reshaped == b->reshaped;
    for (int i = 0; same && i < a->count; i++)
        same = a->parameter[i].type == b->parameter[i].type &&
               a->parameter[i].dtype == b->parameter[i].dtype &&
               strcmp(a->parameter[i].name, b->parameter[i].name) == 0;
    return same;
}

/* The variables are read each time, because vLLM and Inductor move the cache while they run. */
static void find_cache(char *folder, size_t size)
{
    const char *chosen = getenv("TRITON_CACHE_DIR");
    const char *home = getenv("TRITON_HOME");
    home = home ? home : getenv("HOME");
    if (chosen)
        snprintf(folder, size, "%s", chosen);
    else
        snprintf(folder, size, "%s/.triton/cache", home ? home : "");
}

/* Two variants can compile to the same code, as a copy of FP16 and one of BF16 do. */
static void search_cache(const struct qs_image *image, const char *kernel,
                         struct qs_kernel_parameters *parameters)
{
    char folder[PATH_MAX / 2], path[PATH_MAX];
    find_cache(folder, sizeof folder);
    DIR *cache = opendir(folder);
    if (!cache)
        return;
    struct qs_kernel_parameters *first = malloc(2 * sizeof *first);
    bool found = false, is_unambiguous = first != NULL;
    for (const struct dirent *entry; is_unambiguous && (entry = readdir(cache));) {
        snprintf(path, sizeof path, "%s/%s/%.150s.cubin", folder, entry->d_name, kernel);
        if (!qs_image_is_file(image, path))
            continue;
        struct qs_kernel_parameters *candidate = first + found;
        *candidate = *parameters;
        is_unambiguous = apply(read_ttir(path), candidate) && agree(first, candidate);
        found = true;
    }
    if (found && is_unambiguous)
        *parameters = *first;
    free(first);
    closedir(cache);
}

void qs_triton_describe(const struct qs_image *image, const char *kernel,
                        struct qs_kernel_parameters *parameters)
{
    if (image->digest)
        search_cache(image, kernel, parameters);
    else
        apply(read_ttir(image->path), parameters);
}
