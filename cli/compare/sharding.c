/* Lists the ways in which tensor and expert parallelism, and padding, can give a site its shapes.
 */
#include "cli/compare/sharding.h"

#include "device/format/region.h"

enum { MAX_WAYS = 64, MAX_PADDED_WAYS = 16, MAX_PADDING = 512, MAX_SHARDINGS = 1024 };

/* Heads pad their vocabulary to a multiple of this, and gpt-oss splits at whole MXFP4 blocks. */
enum { VOCABULARY_MULTIPLE = 64, MX_BLOCK = 32 };

/* What each departure from the usual adds to a sharding's doubt. */
enum { REORDERED = 1, ROUND_ROBIN = 2, ANOTHER_RANK = 4, UNUSUAL_HEADS = 16, UNUSUAL_WAYS = 32 };

struct search {
    struct qs_target *target;
    const struct qs_sampled_site *site;
    const struct qs_sample_form *form;
    const struct qs_expert *expert;
    struct qs_shardings found;
};

static bool is_padded_to(uint64_t size, uint64_t room)
{
    return size == room || (size < room && room - size < MAX_PADDING && room % 8 == 0);
}

static int rank_of(const struct search *search)
{
    return search->site->rank == QS_NONE ? 0 : (int)search->site->rank;
}

static void keep(struct search *search, struct qs_sharding sharding)
{
    json_int_t world = search->site->world_size;
    /* No shape shows how a whole MLP is split, so a lost half would pass for a rank's share. */
    if (search->form->function == QS_OF_MLP && world > 0 && sharding.ways > world)
        return;
    sharding.doubt += sharding.way == rank_of(search) % sharding.ways ? 0 : ANOTHER_RANK;
    sharding.doubt += (world > 0 ? world % sharding.ways : sharding.ways & (sharding.ways - 1))
                          ? UNUSUAL_WAYS
                          : 0;
    if (search->found.list.count < MAX_SHARDINGS || !sharding.doubt)
        QS_APPEND(search->found.list, sharding);
}

static bool stacks_shared(const struct qs_target *target, int64_t stack)
{
    return target->has_shared && stack > 1 && target->routed % stack &&
           target->routed % (stack - 1) == 0;
}

/* Expert parallelism deals the experts out in blocks, of which the first may be one longer, or in
 * turn. Only the likeliest rank is listed unless the op is a whole MLP, since elsewhere each expert
 * is searched for by itself. */
static void keep_placements(struct search *search, struct qs_sharding sharding)
{
    const struct qs_sample_form *form = search->form;
    int routed = search->target->routed;
    int local = (int)form->stack - stacks_shared(search->target, form->stack);
    sharding.expert_step = 1;
    sharding.first_expert = form->first_expert < 0 ? 0 : (int)form->first_expert;
    if (!search->target->is_moe || !local || local >= routed || form->first_expert >= 0) {
        keep(search, sharding);
        return;
    }
    int groups = (int)qs_divide_up(routed, local);
    if (routed % local && search->site->world_size >= 2 * sharding.ways)
        groups = (int)(search->site->world_size / sharding.ways);
    int own = rank_of(search) / sharding.ways % groups, spare = routed % groups;
    for (int i = 0; i < (form->function == QS_OF_MLP && groups <= MAX_WAYS ? groups : 1); i++) {
        int group = (own + i) % groups;
        struct qs_sharding placed = sharding;
        placed.doubt += i ? ANOTHER_RANK : 0;
        placed.first_expert = group * (routed / groups) + (group < spare ? group : spare);
        keep(search, placed);
        placed.first_expert = group;
        placed.expert_step = groups;
        placed.doubt += ROUND_ROBIN;
        keep(search, placed);
    }
}

int qs_placed_expert(const struct qs_target *target, const struct qs_sampled_site *site,
                     const struct qs_sharding *sharding, int local)
{
    int64_t stack = qs_form_of(site)->stack;
    if (!target->is_moe)
        return 0;
    if (!stack)
        return site->expert == QS_NONE ? 0 : (int)(site->expert % target->routed);
    if (stacks_shared(target, stack) && local == stack - 1)
        return target->routed;
    /* Redundant experts start as copies of the first ones. */
    return (int)((sharding->first_expert + (int64_t)local * sharding->expert_step) %
                 target->routed);
}

/* A rank's share of `size`, when each has `width` and the last may have less. */
static bool take_share(uint64_t size, uint64_t width, const struct qs_sharding *sharding,
                       uint64_t *first, uint64_t *count)
{
    *first = sharding->way * width;
    *count = *first + width <= size ? width : size - *first;
    return width * sharding->ways >= size && width * (sharding->ways - 1) < size;
}

/* With fewer KV heads than ranks, consecutive ranks hold the same one. */
static void split_shards(struct search *search, struct qs_sharding sharding)
{
    const struct qs_projection *shards = search->expert->projections;
    uint64_t room = search->form->outputs, taken = 0;
    for (int i = 0; i < search->expert->count; i++) {
        uint64_t size = shards[i].outputs, width = size / sharding.ways, copies = 1;
        if (i && search->expert->count == 3 && sharding.ways > 1 && taken < room) {
            width = (room - sharding.slices[0].outputs) / 2;
            copies = width * sharding.ways / size;
        }
        if (!width || !copies || width * sharding.ways != size * copies || sharding.ways % copies ||
            shards[i].inputs != shards->inputs)
            return;
        sharding.slices[i] =
            (struct qs_slice){i, sharding.way / copies * width, width, 0, shards->inputs, taken, 1};
        taken += width;
    }
    sharding.slice_count = search->expert->count;
    sharding.padding = room - taken + search->form->inputs - shards->inputs;
    if (is_padded_to(taken, room) && is_padded_to(shards->inputs, search->form->inputs) &&
        (!sharding.padding || sharding.ways <= MAX_PADDED_WAYS))
        keep_placements(search, sharding);
}

static void split_vocabulary(struct search *search, struct qs_sharding sharding)
{
    const struct qs_projection *head = search->expert->projections;
    uint64_t width = search->form->outputs, padded = width * sharding.ways;
    struct qs_slice *slice = sharding.slices;
    *slice = (struct qs_slice){.inputs = head->inputs, .stride = 1};
    sharding.slice_count = 1;
    sharding.padding = padded - head->outputs;
    if (sharding.ways > 1 && padded > head->outputs && padded % VOCABULARY_MULTIPLE == 0 &&
        sharding.padding < (uint64_t)VOCABULARY_MULTIPLE * sharding.ways &&
        head->inputs == (uint64_t)search->form->inputs &&
        take_share(head->outputs, width, &sharding, &slice->first_output, &slice->outputs))
        keep_placements(search, sharding);
}

static void split_inputs(struct search *search, struct qs_sharding sharding, int number,
                         uint64_t width)
{
    const struct qs_projection *projection = &search->expert->projections[number];
    const struct qs_sample_form *form = search->form;
    struct qs_slice *slice = sharding.slices;
    *slice = (struct qs_slice){.projection = number, .outputs = projection->outputs, .stride = 1};
    sharding.slice_count = 1;
    sharding.padding =
        form->outputs - projection->outputs + form->inputs * sharding.ways - projection->inputs;
    if (is_padded_to(projection->outputs, form->outputs) && is_padded_to(width, form->inputs) &&
        (!sharding.padding || sharding.ways <= MAX_PADDED_WAYS) &&
        take_share(projection->inputs, width, &sharding, &slice->first_input, &slice->inputs))
        keep_placements(search, sharding);
}

/* Gate and up are each padded, and an engine may interleave them, or undo a file's interleaving. */
static void split_first_half(struct search *search, struct qs_sharding sharding, uint64_t width)
{
    const struct qs_sample_form *form = search->form;
    const struct qs_projection *up = search->expert->projections;
    int halves = sharding.slice_count = search->expert->count - 1;
    uint64_t room = form->function == QS_OF_LINEAR ? form->outputs / halves : form->outputs;
    struct qs_slice slice = {.inputs = up->inputs, .stride = 1};
    if (!is_padded_to(up->inputs, form->inputs) ||
        !take_share(up->outputs, width, &sharding, &slice.first_output, &slice.outputs))
        return;
    for (int i = 0; i < halves; i++) {
        slice.projection = i;
        slice.position = form->function == QS_OF_LINEAR ? i * room : 0;
        sharding.slices[i] = slice;
    }
    if (form->function == QS_OF_MLP) {
        const struct qs_projection *down = up + halves;
        sharding.down =
            (struct qs_slice){halves, 0, down->outputs, slice.first_output, slice.outputs, 0, 1};
        sharding.padding = form->inputs - up->inputs + width * sharding.ways - up->outputs;
        if (is_padded_to(down->outputs, room) && down->inputs == up->outputs)
            keep_placements(search, sharding);
        return;
    }
    sharding.padding = form->inputs - up->inputs + room * sharding.ways - up->outputs;
    if (!is_padded_to(width, room) || (sharding.padding && sharding.ways > MAX_PADDED_WAYS))
        return;
    struct qs_sharding interleaved = sharding;
    (up->step == 2 && form->function == QS_OF_LINEAR ? &sharding : &interleaved)->doubt +=
        REORDERED;
    keep_placements(search, sharding);
    interleaved.slices[0].stride = interleaved.slices[1].stride = 2;
    interleaved.slices[1].position = 1;
    if (halves == 2 && form->function == QS_OF_LINEAR)
        keep_placements(search, interleaved);
}

/* Loaders split the intermediate size evenly, at whole blocks, or after padding it. */
static void split_expert(struct search *search, struct qs_sharding sharding)
{
    const struct qs_sample_form *form = search->form;
    int down = search->expert->count - 1;
    uint64_t size = search->expert->projections[down].inputs,
             even = qs_divide_up(size, sharding.ways);
    uint64_t blocks = qs_divide_up(even, MX_BLOCK) * MX_BLOCK;
    uint64_t room = form->outputs / (form->function == QS_OF_LINEAR && down == 2 ? 2 : 1);
    uint64_t widths[] = {even, sharding.ways > 1 ? blocks : even, room, form->inputs};
    for (int i = 0; i < 4; i++) {
        bool is_new =
            i == 0 || (sharding.ways > 1 && widths[i] != even && (i == 1 || widths[i] != blocks));
        if (!is_new || (i == 0 && even * sharding.ways != size))
            continue;
        sharding.role = QS_HOLDS_SHARDS;
        if (down && i != 3 && (i != 2 || form->function != QS_OF_MLP))
            split_first_half(search, sharding, widths[i]);
        sharding.role = QS_HOLDS_DOWN;
        if (form->function == QS_OF_LINEAR && i != 2)
            split_inputs(search, sharding, down, widths[i]);
    }
}

/* Each head has its key rows, and then its value rows. */
static void split_heads(struct search *search, struct qs_sharding sharding)
{
    const struct qs_projection *whole = search->expert->projections;
    const struct qs_model *model = search->target->model;
    uint64_t inputs = search->form->inputs, outputs = search->form->outputs;
    uint64_t heads = search->form->stack * sharding.ways, rows = whole->outputs / heads;
    uint64_t first = sharding.way * search->form->stack * rows;
    uint64_t stated = qs_model_size(model, "qk_nope_head_dim") + qs_model_size(model, "v_head_dim");
    if (whole->outputs % heads)
        return;
    sharding.head_rows = rows;
    sharding.slice_count = 1;
    sharding.doubt =
        rows == (stated ?: 2 * (inputs < outputs ? inputs : outputs)) ? 0 : UNUSUAL_HEADS;
    sharding.role = QS_HOLDS_KEYS;
    sharding.slices[0] = (struct qs_slice){0, 0, outputs, first, inputs, 0, 1};
    if (outputs == whole->inputs && inputs < rows)
        keep(search, sharding);
    sharding.role = QS_HOLDS_VALUES;
    sharding.slices[0] = (struct qs_slice){0, first + rows - outputs, outputs, 0, inputs, 0, 1};
    if (inputs == whole->inputs && outputs < rows)
        keep(search, sharding);
}

static void split(struct search *search, struct qs_sharding sharding)
{
    const struct qs_projection *first = search->expert->projections;
    if (search->target->is_moe)
        split_expert(search, sharding);
    if (search->target->is_moe || search->form->function != QS_OF_LINEAR)
        return;
    if (search->form->stack && qs_ends_with(search->target->key, "kv_b_proj"))
        split_heads(search, sharding);
    if (search->form->stack > 1)
        return;
    split_shards(search, sharding);
    if (search->expert->count == 1)
        split_vocabulary(search, sharding);
    if (search->expert->count == 1 && sharding.ways > 1)
        split_inputs(search, sharding, 0, first->inputs / sharding.ways);
}

static int likeliest_first(const void *left, const void *right)
{
    const struct qs_sharding *a = left, *b = right;
    if (!a->padding != !b->padding || a->doubt == b->doubt)
        return a->padding != b->padding ? (a->padding < b->padding ? -1 : 1) : a->ways - b->ways;
    return a->doubt - b->doubt;
}

struct qs_shardings qs_list_shardings(struct qs_target *target, const struct qs_sampled_site *site)
{
    struct search search = {target, site, qs_form_of(site), qs_expert_of(target, 0), {{0}}};
    for (int ways = 1; ways <= MAX_WAYS; ways++)
        for (int way = 0; way < ways; way++)
            split(&search, (struct qs_sharding){.ways = ways, .way = way});
    struct qs_sharding *shardings = search.found.list.at;
    if (!shardings)
        return search.found;
    qsort(shardings, search.found.list.count, sizeof *shardings, likeliest_first);
    /* Beside an exact sharding, a padded one would only excuse a part that was lost. */
    int kept = 0;
    for (int i = 0; i < search.found.list.count; i++)
        if (shardings->padding || !shardings[i].padding || shardings[i].role != shardings->role ||
            search.form->function == QS_OF_MLP)
            shardings[kept++] = shardings[i];
    search.found.list.count = kept;
    return search.found;
}
