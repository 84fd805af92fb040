/* Matches the pointers that kernels are given against the model's parameters. */
#include "core/sites/parameters.h"

#include "base/handle_map.h"
#include "base/runtime.h"
#include "core/sites/sites.h"

/* A parameter is searched only this many weights past a kernel that read it. So one that the host
 * has replaced, and whose memory may be gone, drops out within a layer. */
enum { WEIGHTS_IN_REACH = 4 };

struct parameter {
    struct qs_parameter_tensor tensor;
    _Atomic uint32_t listing; /* the last that had it */
    _Atomic uint16_t number;  /* 0 until a kernel has read it */
    atomic_bool is_numbered;
};

static struct qs_handle_map by_address;
static _Atomic uint32_t listings, count;
static const struct parameter *by_number[QS_MAX_PARAMETERS];

static _Thread_local struct {
    struct read {
        uint16_t number;
        uint32_t weights; /* that had run */
    } reads[QS_NEARBY_PARAMETERS];
    uint32_t weights, weight_site;
    qs_is_mapped *is_mapped;
    const struct qs_mailbox *mailbox; /* of the last checked call */
} recent;

/* A replaced entry is not freed, because another thread may be using it. */
void qs_parameter_list(const void *address, const char *name, enum qs_format format,
                       uint64_t elements, uint64_t columns)
{
    if ((uintptr_t)address % QS_CHUNK_BYTES || elements > INT32_MAX)
        return;
    struct parameter *known = qs_handle_get(&by_address, address);
    /* A parameter may be the first part of another. If the two took turns, each turn would make a
     * site, and each site another listing. */
    if (known && known->listing > listings)
        return;
    if (known && known->tensor.format == format && known->tensor.elements == elements &&
        known->tensor.columns == columns) {
        known->listing = listings + 1;
        return;
    }
    size_t name_size = strlen(name) + 1;
    struct parameter *added = calloc(1, sizeof *added + name_size);
    if (!added)
        return;
    added->tensor = (struct qs_parameter_tensor){.base = address,
                                                 .name = memcpy(added + 1, name, name_size),
                                                 .codes = qs_codes_of(format),
                                                 .elements = (uint32_t)elements,
                                                 .columns = (uint32_t)columns,
                                                 .format = (uint8_t)format};
    added->listing = listings + 1;
    qs_handle_set(&by_address, address, added);
}

void qs_parameters_listed(void)
{
    listings++;
}

static void give_number(struct parameter *parameter)
{
    if (atomic_exchange(&parameter->is_numbered, true) || count + 1 >= QS_MAX_PARAMETERS)
        return;
    parameter->tensor.site = qs_site_of_parameter(parameter->tensor.base);
    pthread_mutex_lock(&qs_tables_lock);
    if (parameter->tensor.site && count + 1 < QS_MAX_PARAMETERS) {
        by_number[count + 1] = parameter;
        parameter->number = (uint16_t)++count;
    }
    pthread_mutex_unlock(&qs_tables_lock);
}

static bool is_readable(const struct parameter *parameter)
{
    const struct qs_parameter_tensor *tensor = &parameter->tensor;
    return parameter->listing >= listings &&
           recent.is_mapped(tensor->base, (uint64_t)tensor->elements * tensor->codes.bytes);
}

void qs_parameter_note_read(const void *address, qs_is_mapped *is_mapped)
{
    struct parameter *parameter = qs_handle_get(&by_address, address);
    recent.is_mapped = is_mapped;
    if (!parameter || !is_readable(parameter))
        return;
    if (!parameter->number)
        give_number(parameter);
    struct read read = {parameter->number, recent.weights};
    if (!read.number)
        return;
    int older = 0;
    while (older < QS_NEARBY_PARAMETERS - 1 && recent.reads[older].number != read.number)
        older++;
    memmove(recent.reads + 1, recent.reads, older * sizeof read);
    recent.reads[0] = read;
}

static void copy_new_tensors(struct qs_parameter_table *table)
{
    pthread_mutex_lock(&qs_tables_lock);
    for (uint32_t number = table->count + 1; number <= count; number++)
        table->tensors[number] = by_number[number]->tensor;
    QS_SHARED(table->count) = count;
    pthread_mutex_unlock(&qs_tables_lock);
}

/* The GPU may be reading the list, so only what differs is stored. */
static void store(uint16_t *list, const uint16_t *numbers)
{
    for (int i = 0; i < QS_NEARBY_PARAMETERS; i++)
        if (QS_SHARED(list[i]) != numbers[i])
            QS_SHARED(list[i]) = numbers[i];
}

/* One GPU may be unable to read another's memory. A new site may be the first of another model, for
 * which the last model was freed. */
static void drop_unreadable(const struct qs_mailbox *mailbox, bool is_new_site)
{
    if (recent.mailbox && recent.mailbox != mailbox) {
        memset(recent.reads, 0, sizeof recent.reads);
        recent.weight_site = QS_NO_SITE;
    }
    recent.mailbox = mailbox;
    for (int i = 0; is_new_site && i < QS_NEARBY_PARAMETERS; i++)
        if (recent.reads[i].number && !is_readable(by_number[recent.reads[i].number]))
            recent.reads[i].number = 0;
}

void qs_parameters_attach(const struct qs_job_header *header, bool is_new_site)
{
    drop_unreadable(header->mailbox, is_new_site);
    struct qs_parameter_table *table = &header->mailbox->parameters;
    uint16_t numbers[QS_NEARBY_PARAMETERS] = {0};
    uint32_t site = header->site < QS_SITES_WITH_PARAMETERS ? header->site : QS_NO_SITE;
    if (count) {
        if (QS_SHARED(table->count) != count)
            copy_new_tensors(table);
        if (site && header->position)
            store(table->of_site[site].after, numbers);
        for (int i = 0; i < QS_NEARBY_PARAMETERS &&
                        recent.weights - recent.reads[i].weights < WEIGHTS_IN_REACH;
             i++)
            numbers[i] = recent.reads[i].number;
        if (site)
            store(table->of_site[site].before, numbers);
        if (header->position && recent.weight_site && recent.weight_site != site)
            store(table->of_site[recent.weight_site].after, numbers);
    }
    if (header->position) {
        recent.weights++;
        recent.weight_site = site;
    }
}

void qs_parameters_forget(void)
{
    memset(&by_address, 0, sizeof by_address);
    memset(&recent, 0, sizeof recent);
    count = 0;
}
