/* A map from handles or addresses to pointers. It takes no lock, and never frees an entry. */
#pragma once

enum { QS_HANDLE_BITS = 12 };

struct qs_handle_map {
    struct qs_handle_entry *_Atomic buckets[1 << QS_HANDLE_BITS];
};

/* Null if there is none. */
void *qs_handle_get(struct qs_handle_map *map, const void *handle);

/* If memory runs out, a new handle is not stored. */
void qs_handle_set(struct qs_handle_map *map, const void *handle, void *value);
