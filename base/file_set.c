#include "base/file_set.h"

#include <stdint.h>
#include <sys/stat.h>

enum {
    KEY_BYTES = 40
};

static bool key_of(char key[KEY_BYTES], const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return false;
    snprintf(key, KEY_BYTES, "%jx:%jx", (uintmax_t)info.st_dev, (uintmax_t)info.st_ino);
    return true;
}

int assay_file_set_add(struct assay_file_set *set, const char *path, struct assay_error *err)
{
    char key[KEY_BYTES];
    const json_int_t index = (json_int_t)set->added++;
    if (!key_of(key, path) || json_object_get(set->numbers, key))
        return 0;
    if (!set->numbers)
        set->numbers = json_object();
    if (json_object_set_new(set->numbers, key, json_integer(index)) != 0)
        return assay_fail_machine(err, "out of memory");
    return 0;
}

int assay_file_set_add_all(struct assay_file_set *set, const struct assay_buffer *paths,
                           struct assay_error *err)
{
    for (const char *path = NULL; assay_next_word(&path, paths);)
        if (assay_file_set_add(set, path, err) != 0)
            return -1;
    return assay_buffer_check(paths, err);
}

static const json_t *find(const struct assay_file_set *set, const char *path)
{
    char key[KEY_BYTES];
    return key_of(key, path) ? json_object_get(set->numbers, key) : NULL;
}

bool assay_file_set_has(const struct assay_file_set *set, const char *path)
{
    return find(set, path) != NULL;
}

size_t assay_file_set_index(const struct assay_file_set *set, const char *path)
{
    return (size_t)json_integer_value(find(set, path));
}

void assay_file_set_free(struct assay_file_set *set)
{
    json_decref(set->numbers);
    *set = (struct assay_file_set){0};
}
