/* A site has a cell of its own. Sites that are first given the same weight and scales share their
 * baseline, so that a fault which one has reported is no news to another. Cells are never freed,
 * since a graph may hold their numbers. */
#include "core/sites/baselines.h"

#include "base/handle_map.h"
#include "base/runtime.h"
#include "core/sites/regions.h"
#include "device/common/publish.h"

struct site_cells {
    uint32_t watch, baselines[QS_WATCHED_WEIGHTS];
};

/* The keys are hashes, and all but the sites' values are numbers of cells. */
static struct {
    struct qs_handle_map sites, baselines, used;
} maps;

static uint64_t hash_of_shapes(const struct qs_job_header *header, int first, int count)
{
    uint64_t hash = qs_mix((uintptr_t)header->memory, 0);
    for (int i = first; i < first + count; i++) {
        const struct qs_matrices *tensor = &header->watched.tensors[i];
        hash = qs_mix(hash, (uint64_t)tensor->rows << 32 | tensor->columns);
        hash = qs_mix(hash, (uint64_t)tensor->stack << 8 | tensor->format);
    }
    return hash;
}

/* Returns the first of them, or 0. */
static uint32_t take_cells(const struct qs_memory *memory, uint32_t count)
{
    uintptr_t first = (uintptr_t)qs_handle_get(&maps.used, memory) + 1;
    if (first + count > QS_DRIFT_CELLS)
        return 0;
    qs_handle_set(&maps.used, memory, (void *)(first - 1 + count));
    return qs_handle_get(&maps.used, memory) ? first : 0;
}

static uint32_t baseline_of(const struct qs_job_header *header,
                            const struct qs_watched_weight *weight)
{
    const struct qs_matrices *tensors = &header->watched.tensors[weight->tensor];
    uint64_t key = hash_of_shapes(header, weight->tensor, 1 + weight->scales);
    key = qs_mix(qs_mix(key, (uintptr_t)qs_region_label()), weight->bands);
    for (int i = 0; i <= weight->scales; i++)
        key = qs_mix(qs_mix(key, (uintptr_t)tensors[i].base),
                     i && weight->scaled_slots[i - 1] == QS_NO_SLOT);
    uintptr_t cell = (uintptr_t)qs_handle_get(&maps.baselines, (const void *)key);
    if (!cell)
        cell = take_cells(header->memory, 1 + tensors->stack * weight->bands);
    qs_handle_set(&maps.baselines, (const void *)key, (void *)cell);
    return cell;
}

static const struct site_cells *add_site(const struct qs_job_header *header, const void *key)
{
    struct site_cells cells = {0};
    for (int i = 0; i < header->watched.weight_count; i++)
        if (!(cells.baselines[i] = baseline_of(header, &header->watched.weights[i])))
            return NULL;
    cells.watch = take_cells(header->memory, 1);
    struct site_cells *kept = cells.watch ? malloc(sizeof *kept) : NULL;
    if (kept)
        *kept = cells;
    qs_handle_set(&maps.sites, key, kept);
    return kept;
}

bool qs_baselines_attach(struct qs_job_header *header)
{
    struct qs_watched *watched = &header->watched;
    uint64_t hash = qs_mix(hash_of_shapes(header, 0, watched->tensor_count), header->site);
    /* A site knows only its first weight's address, and a site with a cache not even that. */
    for (int i = 0; i < watched->weight_count; i++)
        hash = qs_mix(hash, (uintptr_t)watched->tensors[watched->weights[i].tensor].base);
    const struct site_cells *cells = qs_handle_get(&maps.sites, (const void *)hash);
    if (!cells) {
        pthread_mutex_lock(&qs_tables_lock);
        cells = add_site(header, (const void *)hash);
        pthread_mutex_unlock(&qs_tables_lock);
    }
    if (!cells)
        return false;
    watched->watch = cells->watch;
    for (int i = 0; i < watched->weight_count; i++)
        watched->weights[i].baseline = cells->baselines[i];
    return true;
}

void qs_baselines_forget(void)
{
    memset(&maps, 0, sizeof maps);
}
