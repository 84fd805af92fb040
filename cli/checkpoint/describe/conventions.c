/* Parses the fields that the descriptions of several exporters share. */
#include "cli/checkpoint/describe/conventions.h"

#include <strings.h>

#include "cli/util/terminal.h"

enum { MAX_METHODS = 256 };

struct qs_method qs_method_named(const struct qs_algorithm *table, const char *name)
{
    while (table->name && strcasecmp(table->name, name) != 0)
        table++;
    if (!table->name)
        return (struct qs_method){.name = name, .coding = QS_CODING_UNKNOWN};
    struct qs_method method = *table->like;
    if (qs_is_known(&method))
        method.name = table->name;
    if (table->granularity.kind)
        method.granularity = table->granularity;
    method.needs |= table->also_needs;
    return method;
}

int qs_add_method(struct qs_description *description, struct qs_method method)
{
    int count = description->methods.count;
    for (int i = 0; i < count; i++)
        if (qs_methods_agree(&description->methods.at[i], &method))
            return i;
    if (count == MAX_METHODS) {
        QS_MISDESCRIBED(description, "it has over %d different methods", MAX_METHODS);
        return QS_NO_MATCH;
    }
    QS_APPEND(description->methods, method);
    return count;
}

bool qs_add_module(struct qs_description *description, const char *module, struct qs_method method)
{
    int number = qs_add_method(description, method);
    if (number == QS_NO_MATCH)
        return false;
    qs_add_pattern(&description->targets, module, QS_LITERAL, number);
    size_t experts = qs_experts_length(module);
    if (experts)
        qs_add_pattern(&description->experts_of, qs_name_prefix(module, experts).text, QS_LITERAL,
                       number);
    return true;
}

static bool is_absent(const json_t *value)
{
    return !value || json_is_null(value);
}

bool qs_add_names(struct qs_description *description, struct qs_patterns *patterns, json_t *config,
                  const char *field, enum qs_syntax syntax, int value)
{
    json_t *list = json_object_get(config, field);
    if (!is_absent(list) && !json_is_array(list))
        return QS_MISDESCRIBED(description, "`%s` is not a list", field);
    QS_FOR_ITEMS (list, i, entry) {
        const char *text = json_string_value(entry);
        if (!text)
            return QS_MISDESCRIBED(description, "entry %zu of `%s` is not a name", i + 1, field);
        bool is_regex = strncmp(text, "re:", 3) == 0;
        const char *problem = is_regex ? qs_add_pattern(patterns, text + 3, QS_REGEX, value)
                                       : qs_add_pattern(patterns, text, syntax, value);
        if (problem)
            return QS_MISDESCRIBED(description, "`%.200s` in `%s` %s", text, field, problem);
    }
    return true;
}

bool qs_word_is(const json_t *config, const char *field, const char *word)
{
    return strcasecmp(qs_text_of(config, field), word) == 0;
}

/* Returns 0 unless the value is a whole number in range. Loaders accept a quoted one too. */
static uint16_t block_extent(const json_t *value)
{
    double size =
        json_is_string(value) ? strtod(json_string_value(value), NULL) : json_number_value(value);
    return size >= 1 && size <= QS_MAX_BLOCK && size == (uint16_t)size ? (uint16_t)size : 0;
}

bool qs_read_block(struct qs_description *description, json_t *config, const char *field,
                   struct qs_granularity *granularity)
{
    const json_t *block = json_object_get(config, field);
    if (is_absent(block))
        return true;
    *granularity = (struct qs_granularity)QS_BLOCKS(block_extent(json_array_get(block, 0)),
                                                    block_extent(json_array_get(block, 1)));
    const char *times = json_is_string(block) ? strchr(json_string_value(block), 'x') : NULL;
    if (times) {
        json_auto_t *columns = json_string(times + 1);
        *granularity = (struct qs_granularity)QS_BLOCKS(block_extent(block), block_extent(columns));
    }
    return (granularity->rows && granularity->columns && json_array_size(block) <= 2) ||
           QS_MISDESCRIBED(description, "`%s` is not two sizes from 1 to %d", field, QS_MAX_BLOCK);
}

bool qs_read_group(struct qs_description *description, json_t *config,
                   struct qs_granularity *granularity)
{
    const json_t *group = json_object_get(config, "group_size");
    if (is_absent(group) || (json_is_number(group) && json_number_value(group) <= 0))
        return true;
    *granularity = (struct qs_granularity)QS_BLOCKS(1, block_extent(group));
    return granularity->columns ||
           QS_MISDESCRIBED(description, "`group_size` is not a size from 1 to %d", QS_MAX_BLOCK);
}
