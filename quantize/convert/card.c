#include "quantize/convert/card.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"

enum {
    MAX_VALUES = 256,
    MAX_VALUE = 512,
};

struct values {
    struct assay_string items[MAX_VALUES];
    size_t count;
};

static void add_value(struct values *values, const char *text, size_t size)
{
    const char *comment = memmem(text, size, " #", 2);
    size = comment ? (size_t)(comment - text) : size;
    while (size && strchr(" \t\"'", text[size - 1]))
        size--;
    for (; size && strchr(" \t\"'", *text); size--)
        text++;
    if (size && size < MAX_VALUE && values->count < MAX_VALUES)
        values->items[values->count++] = (struct assay_string){text, size};
}

/* The little of YAML that cards use: `key: value`, `key: [a, b]`, or `key:` and lines of `- item`.
 */
static void find_values(struct values *values, const char *front, const char *key)
{
    char start[64];
    snprintf(start, sizeof start, "\n%s:", key);
    const char *at = strstr(front, start);
    values->count = 0;
    if (!at)
        return;
    at += strlen(start);
    at += strspn(at, " \t");
    for (bool listed = *at == '['; listed; listed = *at == ',') {
        size_t size = strcspn(++at, ",]\n");
        add_value(values, at, size);
        at += size;
    }
    if (*at != ']' && *at != '>' && *at != '|')
        add_value(values, at, strcspn(at, "\n"));
    while ((at = strchr(at, '\n')) && assay_starts_with(at += strspn(at, "\n "), "- "))
        add_value(values, at + 2, strcspn(at + 2, "\n"));
}

static void set_text(struct assay_keys *keys, const char *name, const char *prefix,
                     struct assay_string value)
{
    char text[MAX_VALUE + 64];
    size_t used = (size_t)snprintf(text, sizeof text, "%s", prefix);
    assay_printable(text + used, sizeof text - used, value.data, value.size);
    assay_keys_set_text(keys, name, text);
}

/* OWNER/NAME. Cards that a trainer wrote often give a local path instead. */
static const char *repo_slash(struct assay_string value)
{
    const char *slash = memchr(value.data, '/', value.size), *end = value.data + value.size;
    for (const char *c = value.data; c < end; c++)
        if (c != slash && !isalnum((unsigned char)*c) && (c == value.data || !strchr("-_.", *c)))
            return NULL;
    return slash && slash > value.data && slash + 1 < end ? slash : NULL;
}

static void write_base_models(struct assay_keys *keys, const struct values *values)
{
    size_t count = 0;
    for (const struct assay_string *repo = values->items; repo < values->items + values->count;
         repo++) {
        const char *slash = repo_slash(*repo);
        if (!slash)
            continue;
        char key[64];
        size_t owner = (size_t)(slash - repo->data);
        assay_keys_set_u32(keys, "general.base_model.count", count + 1);
        snprintf(key, sizeof key, "general.base_model.%zu.name", count);
        set_text(keys, key, "", (struct assay_string){slash + 1, repo->size - owner - 1});
        snprintf(key, sizeof key, "general.base_model.%zu.organization", count);
        set_text(keys, key, "", (struct assay_string){repo->data, owner});
        snprintf(key, sizeof key, "general.base_model.%zu.repo_url", count++);
        set_text(keys, key, "https://huggingface.co/", *repo);
    }
}

static void read_front_matter(struct assay_keys *keys, char *card)
{
    static const char *const texts[][2] = {{"license", "general.license"},
                                           {"license_name", "general.license.name"},
                                           {"license_link", "general.license.link"}};
    static const char *const lists[][2] = {{"tags", "general.tags"},
                                           {"language", "general.languages"}};
    card += strspn(card, " \n");
    char *end = assay_starts_with(card, "---") ? strstr(card, "\n---") : NULL;
    if (!end)
        return;
    *end = '\0';
    struct values values;
    for (size_t i = 0; i < ASSAY_COUNT(texts); i++) {
        find_values(&values, card, texts[i][0]);
        if (values.count && values.items[0].data[0] != '/')
            set_text(keys, texts[i][1], "", values.items[0]);
    }
    for (size_t i = 0; i < ASSAY_COUNT(lists); i++) {
        find_values(&values, card, lists[i][0]);
        size_t kept = 0;
        for (size_t n = 0; n < values.count; n++) /* trainers put paths among the tags too */
            if (!memchr(values.items[n].data, '/', values.items[n].size))
                values.items[kept++] = values.items[n];
        if (kept)
            assay_keys_set_strings(keys, lists[i][1], values.items, kept);
    }
    find_values(&values, card, "base_model");
    write_base_models(keys, &values);
}

static int read_sampling(struct assay_keys *keys, const char *folder, struct assay_error *err)
{
    static const char *const reals[][2] = {
        {"temperature", "general.sampling.temp"},
        {"top_p", "general.sampling.top_p"},
        {"min_p", "general.sampling.min_p"},
        {"repetition_penalty", "general.sampling.penalty_repeat"}};
    json_t *json;
    if (assay_json_load_config(&json, folder, "generation_config.json", false, err) != 0)
        return -1;
    double top_k = assay_json_real(json, "top_k");
    if (top_k >= 0 && top_k <= INT32_MAX)
        assay_keys_set_scalar(keys, "general.sampling.top_k", ASSAY_VALUE_I32,
                              &(int32_t){(int32_t)top_k});
    for (size_t i = 0; i < ASSAY_COUNT(reals); i++)
        if (isfinite(assay_json_real(json, reals[i][0])))
            assay_keys_set_f32(keys, reals[i][1], assay_json_real(json, reals[i][0]));
    json_decref(json);
    return 0;
}

int assay_convert_card(struct assay_keys *keys, const char *folder, const char *repo,
                       struct assay_error *err)
{
    char path[PATH_MAX];
    if (repo) {
        set_text(keys, "general.organization", "", (struct assay_string){repo, strcspn(repo, "/")});
        set_text(keys, "general.source.repo_url", "https://huggingface.co/", assay_string_of(repo));
    }
    if (assay_path(path, err, "%s/README.md", folder) != 0)
        return -1;
    struct assay_buffer raw = {0}, card = {0};
    int status =
        assay_exists(path) ? assay_read_edited_file(&raw, path, ASSAY_MAX_TYPED_BYTES, err) : 0;
    if (status == 0 && raw.size) {
        assay_repair_utf8(&card, raw.data, raw.size);
        status = assay_buffer_check(&card, err);
    }
    if (status == 0 && card.size)
        read_front_matter(keys, card.data);
    assay_buffer_free(&card);
    assay_buffer_free(&raw);
    return status != 0 ? -1 : read_sampling(keys, folder, err);
}
