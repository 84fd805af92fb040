/* The handle map: a hash table whose chains only ever grow at the head, so readers need no lock. */
#include "base/handle_map.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

struct qs_handle_entry {
    const void *handle;
    void *_Atomic value;
    struct qs_handle_entry *next;
};

static size_t bucket_of(const void *handle)
{
    return (uintptr_t)handle * UINT64_C(0x9E3779B97F4A7C15) >> (64 - QS_HANDLE_BITS);
}

static struct qs_handle_entry *find(struct qs_handle_map *map, const void *handle)
{
    struct qs_handle_entry *entry = map->buckets[bucket_of(handle)];
    while (entry && entry->handle != handle)
        entry = entry->next;
    return entry;
}

void *qs_handle_get(struct qs_handle_map *map, const void *handle)
{
    struct qs_handle_entry *entry = find(map, handle);
    return entry ? entry->value : NULL;
}

void qs_handle_set(struct qs_handle_map *map, const void *handle, void *value)
{
    struct qs_handle_entry *entry = find(map, handle);
    if (entry) {
        entry->value = value;
        return;
    }
    entry = value ? malloc(sizeof *entry) : NULL;
    if (!entry)
        return;
    *entry = (struct qs_handle_entry){handle, value, NULL};
    while (!atomic_compare_exchange_weak(&map->buckets[bucket_of(handle)], &entry->next, entry))
        continue;
}
