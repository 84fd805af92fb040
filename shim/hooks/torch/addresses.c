/* Asks the kernel and the loader about an address, without reading it. */
#include "shim/hooks/torch/addresses.h"

#include <link.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

bool qs_is_mapped(const void *address)
{
    unsigned char resident;
    uintptr_t page = (uintptr_t)address - (uintptr_t)address % (uintptr_t)getpagesize();
    return mincore((void *)page, 1, &resident) == 0;
}

struct search {
    uintptr_t address;
    struct qs_segment found;
};

static int search_file(struct dl_phdr_info *file, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    for (const ElfW(Phdr) *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum;
         part++)
        if (part->p_type == PT_LOAD &&
            search->address - file->dlpi_addr - part->p_vaddr < part->p_memsz)
            search->found = (struct qs_segment){file->dlpi_name, part->p_flags & PF_X};
    return search->found.file != NULL;
}

/* dladdr would also search the file's symbols, which takes milliseconds in PyTorch's. */
struct qs_segment qs_segment_of(const void *address)
{
    struct search search = {.address = (uintptr_t)address};
    dl_iterate_phdr(search_file, &search);
    return search.found;
}
