#include "models/hf/tokenizer/byte_level.h"

#include "engine/tokenizer/merger.h"
#include "models/hf/tokenizer/added_tokens.h"
#include "models/hf/tokenizer/tokenizer_json.h"

/* Finds an ordinary token that merging its own text does not give, or leaves -1 in `*found`. Only
 * for such a token does ignore_merges matter. */
static int find_unmerged(int32_t *found, const struct assay_keys *keys, struct assay_error *err)
{
    struct assay_vocabulary vocabulary = {0};
    struct assay_merger merger = {0};
    int status = -1;
    *found = -1;
    if (assay_vocabulary_read(&vocabulary, keys, true, err) != 0)
        goto done;
    for (int32_t id = 0; *found < 0 && (size_t)id < vocabulary.size; id++) {
        if (assay_token_type(&vocabulary, id) != ASSAY_TOKEN_NORMAL)
            continue;
        size_t count;
        if (!assay_merge(&count, &merger, &vocabulary, vocabulary.tokens[id])) {
            assay_fail_machine(err, "out of memory");
            goto done;
        }
        if (count > 1)
            *found = id;
    }
    status = 0;
done:
    assay_merger_free(&merger);
    assay_vocabulary_free(&vocabulary);
    return status;
}

/* Of the schemes that give the same ids, it prefers one that older builds of llama.cpp know. */
static int choose_scheme(const char **name, const struct assay_keys *keys,
                         const struct assay_stages *stages, bool whole, struct assay_error *err)
{
    const struct assay_split_scheme *first = NULL, *exact = NULL;
    for (const struct assay_split_scheme *scheme = assay_split_schemes; scheme->names; scheme++) {
        if (scheme->characters || !assay_stages_follow(stages, scheme))
            continue;
        if (!first)
            first = scheme;
        if (!exact && whole == (scheme->whole == ASSAY_WHOLE_ALL))
            exact = scheme;
    }
    if (!first)
        return assay_fail(err, "the patterns of its pre_tokenizer are not supported; a GGUF file "
                               "would split text wrongly");
    if (exact && !exact->recent) {
        *name = exact->names[0];
        return 0;
    }
    int32_t unmerged;
    if (find_unmerged(&unmerged, keys, err) != 0)
        return -1;
    if (unmerged >= 0 && !exact)
        return assay_fail(err,
                          "ignore_merges = %s is not supported with the patterns of %s, and it "
                          "decides whether token %d is used",
                          whole ? "true" : "false", first->names[0], unmerged);
    *name = unmerged < 0 ? first->names[0] : exact->names[0];
    return 0;
}

/* llama.cpp leaves out a byte that has no token, as `tokenizers` does only without an unk_token. */
static int check_alphabet(const struct assay_token_list *list, const json_t *model,
                          struct assay_error *err)
{
    if (!assay_token_content(json_object_get(model, "unk_token")))
        return 0;
    struct assay_buffer spelt = {0};
    int status = -1;
    for (unsigned byte = 0; byte < 256; byte++) {
        spelt.size = 0;
        assay_append_byte_alphabet(&spelt, (struct assay_string){&(char){(char)byte}, 1});
        if (assay_buffer_check(&spelt, err) != 0)
            goto done;
        if (assay_is_utf8_byte(byte) && assay_token_list_find(list, spelt.data) < 0) {
            assay_fail(err,
                       "the byte 0x%02X has no token, and GGUF cannot hold the "
                       "unk_token that stands for it",
                       byte);
            goto done;
        }
    }
    status = 0;
done:
    assay_buffer_free(&spelt);
    return status;
}

int assay_convert_byte_level(struct assay_keys *keys, struct assay_token_list *list,
                             const struct assay_tokenizer_files *files, struct assay_error *err)
{
    const json_t *model = json_object_get(files->tokenizer, "model");
    assay_keys_set_text(keys, "tokenizer.ggml.model", "gpt2");
    if (assay_tokenizer_json_tokens(list, model, true, err) != 0 ||
        assay_tokenizer_json_merges(keys, model, err) != 0)
        return assay_fail_in(err, files->origin);
    if (assay_add_tokens(list, keys, files, err) != 0 ||
        assay_token_list_write(list, keys, false, err) != 0 || assay_keys_check(keys, err) != 0)
        return -1;
    const char *name = files->scheme;
    const bool whole = assay_json_flag(model, "ignore_merges", false);
    if (check_alphabet(list, model, err) != 0 ||
        (!name && choose_scheme(&name, keys, &files->stages, whole, err) != 0))
        return assay_fail_in(err, files->origin);
    assay_keys_set_text(keys, "tokenizer.ggml.pre", name);
    return 0;
}
