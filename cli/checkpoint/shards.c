/* Opens the files at a path: one file, a folder, indexed shards, or a Hugging Face cache entry.
 * */
#include "cli/checkpoint/shards.h"

#include <dirent.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "cli/checkpoint/files.h"
#include "cli/checkpoint/names.h"
#include "cli/util/fields.h"
#include "cli/util/lists.h"

enum { UNREAD = -1, MAX_FILES = 100000 };

struct search {
    struct qs_shards shards;
    json_t *problems;
    json_t *files; /* by name: its number among the shards, or UNREAD */
    char *index_path;
    json_t *index, *weight_map;
};

static json_t *names_like(const char *folder, const char *pattern, json_t *problems)
{
    json_t *names = json_array();
    QS_AUTO struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, versionsort);
    if (count < 0 && problems)
        qs_unreadable(problems, folder, "%m");
    for (int i = 0; i < count; i++) {
        if (fnmatch(pattern, entries[i]->d_name, FNM_PERIOD | FNM_CASEFOLD) == 0)
            json_array_append_new(names, json_string_nocheck(entries[i]->d_name));
        free(entries[i]);
    }
    return names;
}

/* The cache's folder of a model names its current snapshot in refs/main. */
static char *snapshot_of(const char *folder)
{
    QS_AUTO char *reference = qs_sprintf("%s/refs/main", folder);
    char commit[41] = "";
    struct stat status;
    FILE *file = !stat(reference, &status) && S_ISREG(status.st_mode) ? fopen(reference, "re") : 0;
    if (file) {
        fscanf(file, "%40[0-9a-f]", commit);
        fclose(file);
    }
    return *commit ? qs_sprintf("%s/snapshots/%s", folder, commit) : qs_sprintf("%s", folder);
}

static bool stays_in_folder(const char *name)
{
    return *name && *name != '/' && strncmp(name, "../", 3) != 0 && !strstr(name, "/../");
}

static bool is_valid_map(struct search *search, json_t *map)
{
    const char *path = search->index_path;
    if (!json_object_size(map))
        return qs_unreadable(search->problems, path, "it has no `weight_map` of tensors");
    QS_FOR_MEMBERS (map, tensor, file) {
        if (!json_is_string(file) || !stays_in_folder(json_string_value(file)))
            return qs_unreadable(search->problems, path,
                                 "it does not place `%.200s` in a file of this folder", tensor);
    }
    return true;
}

/* If the folder has several indexes, engines use the one with Transformers' name. */
static void read_index(struct search *search)
{
    json_auto_t *names = names_like(search->shards.folder, "*.safetensors.index.json", NULL);
    const char *chosen = NULL;
    QS_FOR_ITEMS (names, i, name)
        if (!chosen || strcmp(json_string_value(name), "model.safetensors.index.json") == 0)
            chosen = json_string_value(name);
    if (chosen) {
        search->index_path = qs_sprintf("%s/%s", search->shards.folder, chosen);
        search->index = qs_read_json(search->index_path, search->problems);
    }
    json_t *map = json_object_get(search->index, "weight_map");
    if (search->index && is_valid_map(search, map))
        search->weight_map = map;
}

static bool open_file(struct search *search, struct qs_shard *shard)
{
    if (search->weight_map && !qs_path_exists(shard->path))
        return qs_unreadable(search->problems, shard->path, "it is missing, though %s names it",
                             search->index_path + strlen(search->shards.folder) + 1);
    if (!qs_safetensors_open(&shard->file, shard->path))
        return qs_unreadable(search->problems, shard->path, "%s", shard->file.cause);
    for (size_t i = 0; i < shard->file.count; i++) {
        if (qs_is_within_name_limits(shard->file.tensors[i].name))
            continue;
        qs_unreadable(search->problems, shard->path,
                      "the name `%.80s` is over the limit of %d bytes or %d dotted parts",
                      shard->file.tensors[i].name, QS_MAX_NAME_BYTES, QS_MAX_NAME_PARTS);
        qs_safetensors_close(&shard->file);
        return false;
    }
    return true;
}

static void open_shard(struct search *search, const char *name)
{
    if (json_object_get(search->files, name) || json_object_size(search->files) > MAX_FILES)
        return;
    struct qs_shards *shards = &search->shards;
    struct qs_shard shard = {.path = qs_sprintf("%s/%s", shards->folder, name)};
    bool opened = json_object_size(search->files) < MAX_FILES
                      ? open_file(search, &shard)
                      : qs_unreadable(search->problems, shards->folder,
                                      "it has over %d files, and the rest are not read", MAX_FILES);
    json_object_set_new_nocheck(search->files, name,
                                json_integer(opened ? (json_int_t)shards->count : UNREAD));
    if (!opened) {
        shards->lacks_some |= !search->weight_map;
        free(shard.path);
        return;
    }
    QS_APPEND(*shards, shard);
}

/* The N of a name like model-00002-of-0000N.safetensors, or 0. */
static unsigned long series_length(const char *name)
{
    const char *of = strstr(name, "-of-");
    return of ? strtoul(of + strlen("-of-"), NULL, 10) : 0;
}

static void open_folder(struct search *search)
{
    read_index(search);
    json_auto_t *names = names_like(search->shards.folder, "*.safetensors", search->problems);
    size_t series = 0;
    QS_FOR_MEMBERS (search->weight_map, tensor, name)
        open_shard(search, json_string_value(name));
    QS_FOR_ITEMS (names, i, name) {
        const char *text = json_string_value(name);
        if (!search->weight_map) {
            open_shard(search, text);
            series = series_length(text) > series ? series_length(text) : series;
        } else if (!json_object_get(search->files, text)) {
            json_array_append(search->shards.unlisted, name);
        }
    }
    if (json_array_size(names) < series) {
        search->shards.lacks_some = true;
        qs_unreadable(search->problems, search->shards.folder, "it holds %zu of %zu shards",
                      json_array_size(names), series);
    }
}

/* Reports weights that the index lists and their file lacks. Missing scales are left to the
 * caller. */
static void check_against_index(struct search *search)
{
    const char *lost = NULL, *lost_from = NULL;
    size_t losses = 0;
    QS_FOR_MEMBERS (search->weight_map, tensor, file) {
        const json_t *number = json_object_get(search->files, json_string_value(file));
        struct qs_name module;
        if (!qs_is_within_name_limits(tensor))
            continue;
        if (!number || json_integer_value(number) == UNREAD) {
            json_object_set(search->shards.unread, tensor, json_null());
            continue;
        }
        const struct qs_shard *shard = &search->shards.at[json_integer_value(number)];
        if (qs_safetensors_find(&shard->file, tensor) ||
            qs_split_tensor_name(tensor, &module) != QS_SLOT_WEIGHT)
            continue;
        json_object_set(search->shards.unread, tensor, json_null());
        if (!losses++) {
            lost = tensor;
            lost_from = shard->path;
        }
    }
    if (losses)
        qs_unreadable(search->problems, lost_from,
                      "it lacks `%s`, which the index places there (weights so lost: %zu)", lost,
                      losses);
}

static void open_one(struct search *search, const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    json_t *problems = search->problems;
    bool is_listed = false;
    search->shards.is_one_file = true;
    search->problems = NULL; /* the index may be some other checkpoint's */
    read_index(search);
    search->problems = problems;
    QS_FOR_MEMBERS (search->weight_map, tensor, file)
        is_listed |= strcmp(json_string_value(file), name) == 0;
    if (!is_listed) {
        search->weight_map = NULL;
        search->shards.lacks_some = series_length(name) > 1;
    }
    open_shard(search, name);
}

struct qs_shards qs_open_shards(const char *path, json_t *problems)
{
    struct search search = {.shards = {.unread = json_object(), .unlisted = json_array()},
                            .problems = problems,
                            .files = json_object()};
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    struct stat status;
    if (stat(path, &status) != 0)
        qs_refuse("%s: %m", path);
    bool is_folder = S_ISDIR(status.st_mode);
    /* A link is not followed, since in the Hugging Face cache it leads to a folder of blobs. */
    QS_AUTO char *copy = qs_sprintf("%s", path);
    search.shards.folder = is_folder ? snapshot_of(path) : qs_sprintf("%s", dirname(copy));
    if (is_folder || fnmatch("*.json", path, 0) == 0)
        open_folder(&search);
    else
        open_one(&search, path);
    check_against_index(&search);
    json_decref(search.files);
    json_decref(search.index);
    free(search.index_path);
    return search.shards;
}
