/* Records a digest or a path for each loaded module. The caller may free the cubin's bytes. */
#include "shim/hooks/launch/kernel_images.h"

#include <elf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/handle_map.h"

/* Triton's cubins hold one kernel each. One with more sections is a library's. */
enum { MAX_SECTIONS = 256 };

static struct qs_handle_map images;

/* FNV-1a */
static uint64_t mix(uint64_t digest, const unsigned char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        digest = (digest ^ bytes[i]) * UINT64_C(0x100000001B3);
    return digest;
}

/* Hashes the code and the parameter layout, or returns 0 if this is no cubin. Line tables are left
 * out: they hold the source's path, which differs between processes that share a cache entry. */
static uint64_t digest_of(const unsigned char *bytes, size_t size)
{
    enum { CUDA_INFO = SHT_LOPROC };
    Elf64_Ehdr header;
    Elf64_Shdr section;
    if (size < sizeof header || strncmp((const char *)bytes, ELFMAG "\2", SELFMAG + 1) != 0)
        return 0;
    memcpy(&header, bytes, sizeof header);
    if (header.e_shentsize != sizeof section || header.e_shoff > size ||
        header.e_shnum > (size - header.e_shoff) / sizeof section || header.e_shnum > MAX_SECTIONS)
        return 0;
    uint64_t digest = UINT64_C(0xCBF29CE484222325);
    for (size_t i = 0; i < header.e_shnum; i++) {
        memcpy(&section, bytes + header.e_shoff + i * sizeof section, sizeof section);
        if (section.sh_type != CUDA_INFO && !(section.sh_flags & SHF_EXECINSTR))
            continue;
        if (section.sh_offset > size || section.sh_size > size - section.sh_offset)
            return 0;
        digest = mix(digest, bytes + section.sh_offset, section.sh_size);
    }
    return digest;
}

void qs_image_loaded(CUmodule module, const void *bytes, const char *path)
{
    int host_errno = errno;
    /* cuModuleLoadData takes no size. The driver has accepted the image, so its header is
     * trusted. */
    uint64_t digest = bytes ? digest_of(bytes, SIZE_MAX) : 0;
    size_t path_size = path ? strlen(path) + 1 : 0;
    struct qs_image *image = path || digest ? calloc(1, sizeof *image + path_size) : NULL;
    if (image) {
        image->digest = digest;
        if (path)
            memcpy(image->path, path, path_size);
    }
    qs_handle_set(&images, module, image);
    errno = host_errno;
}

void qs_image_unloaded(CUmodule module)
{
    qs_handle_set(&images, module, NULL);
}

const struct qs_image *qs_image_of(CUmodule module)
{
    return qs_handle_get(&images, module);
}

bool qs_image_is_file(const struct qs_image *image, const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    struct stat status;
    size_t size = fstat(fileno(file), &status) == 0 ? status.st_size : 0;
    unsigned char *bytes = size ? malloc(size) : NULL;
    bool same = bytes && digest_of(bytes, fread(bytes, 1, size, file)) == image->digest;
    free(bytes);
    fclose(file);
    return same;
}
