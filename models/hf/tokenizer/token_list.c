#include "models/hf/tokenizer/token_list.h"

#include <stdio.h>
#include <string.h>

int assay_token_list_init(struct assay_token_list *list, size_t size, struct assay_error *err)
{
    list->size = size;
    list->texts = assay_alloc(size, sizeof *list->texts, err);
    list->types = assay_alloc(size, sizeof *list->types, err);
    list->scores = assay_alloc(size, sizeof *list->scores, err);
    return list->texts && list->types && list->scores ? 0 : -1;
}

void assay_token_list_free(struct assay_token_list *list)
{
    for (size_t i = 0; i < list->kept.size / sizeof(char *); i++)
        free(((char **)list->kept.data)[i]);
    assay_buffer_free(&list->kept);
    assay_map_free(&list->ids);
    free(list->scores);
    free(list->types);
    free(list->texts);
}

void assay_token_list_set(struct assay_token_list *list, double id, struct assay_string text,
                          enum assay_token_type type, float score)
{
    if (!(id >= 0 && id < (double)list->size)) {
        list->beyond++;
        return;
    }
    char *copy = malloc(text.size + 1);
    assay_buffer_append(&list->kept, (const void *)&copy, sizeof copy);
    if (!copy || list->kept.failed) {
        free(copy);
        list->failed = true;
        return;
    }
    list->texts[(size_t)id] = (struct assay_string){memcpy(copy, text.data, text.size), text.size};
    list->types[(size_t)id] = (int32_t)type;
    list->scores[(size_t)id] = score;
}

int assay_token_list_index(struct assay_token_list *list, struct assay_error *err)
{
    if (assay_map_init(&list->ids, list->size, err) != 0)
        return -1;
    for (size_t id = 0; id < list->size; id++) {
        if (list->texts[id].size == 0)
            continue;
        const int32_t first = assay_map_add(&list->ids, list->texts[id], (int32_t)id);
        if (list->types[first] == ASSAY_TOKEN_NORMAL)
            list->types[first] = list->types[id];
    }
    return 0;
}

long assay_token_list_find(const struct assay_token_list *list, const char *text)
{
    return assay_map_find(&list->ids, assay_string_of(text));
}

void assay_token_list_append(struct assay_token_list *list, size_t id, const char *text,
                             enum assay_token_type type)
{
    assay_token_list_set(list, (double)id, assay_string_of(text), type, -1000);
    if (id < list->size && !list->failed)
        assay_map_add(&list->ids, list->texts[id], (int32_t)id);
}

int assay_token_list_write(struct assay_token_list *list, struct assay_keys *keys, bool scored,
                           struct assay_error *err)
{
    struct assay_map seen;
    if (assay_map_init(&seen, list->size, err) != 0)
        return -1;
    for (size_t id = 0; id < list->size; id++) {
        if (list->texts[id].size &&
            assay_map_add(&seen, list->texts[id], (int32_t)id) == (int32_t)id)
            continue;
        char padding[32];
        snprintf(padding, sizeof padding, "[PAD%zu]", id);
        assay_token_list_set(list, (double)id, assay_string_of(padding), ASSAY_TOKEN_UNUSED,
                             -10000);
    }
    assay_map_free(&seen);
    if (list->failed)
        return assay_fail_machine(err, "out of memory");
    assay_keys_set_strings(keys, "tokenizer.ggml.tokens", list->texts, list->size);
    if (scored)
        assay_keys_set_numbers(keys, "tokenizer.ggml.scores", ASSAY_VALUE_F32, list->scores,
                               list->size);
    assay_keys_set_numbers(keys, "tokenizer.ggml.token_type", ASSAY_VALUE_I32, list->types,
                           list->size);
    return 0;
}
