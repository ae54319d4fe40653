#include "models/hf/tokenizer/characters.h"

#include <ctype.h>
#include <string.h>

#include "base/file.h"
#include "models/hf/caveats.h"
#include "models/hf/tokenizer/added_tokens.h"
#include "models/hf/tokenizer/sentencepiece.h"
#include "models/hf/tokenizer/tokenizer_json.h"

static int read_json(struct assay_token_list *list, const struct assay_tokenizer_files *files,
                     struct assay_error *err)
{
    const json_t *model = json_object_get(files->tokenizer, "model");
    if (assay_tokenizer_json_tokens(list, model, false, err) != 0 ||
        assay_tokenizer_json_scores(list, model, err) != 0)
        return assay_fail_in(err, files->origin);
    return 0;
}

/* tokenizer.json has the last word on everything, but only tokenizer.model has the scores. */
static int read_pieces(struct assay_token_list *list, bool *space_prefix,
                       const struct assay_tokenizer_files *files, struct assay_error *err)
{
    *space_prefix = files->stages.space_prefix;
    if (!assay_tokenizer_has_file(files, "tokenizer.model"))
        return read_json(list, files, err);
    char path[PATH_MAX];
    struct assay_sentencepiece settings;
    if (assay_path(path, err, "%s/tokenizer.model", files->folder) != 0 ||
        assay_sentencepiece_read(list, &settings, path, err) != 0)
        return -1;
    if (!files->tokenizer) {
        *space_prefix = settings.space_prefix;
        if (settings.unsupported)
            return assay_fail(err, "tokenizer.model: %s is not supported: GGUF cannot hold it",
                              settings.unsupported);
        return 0;
    }
    if (assay_tokenizer_json_matches(list, json_object_get(files->tokenizer, "model")))
        return 0;
    const size_t size = list->size;
    assay_token_list_free(list);
    *list = (struct assay_token_list){0};
    if (assay_token_list_init(list, size, err) != 0)
        return -1;
    return read_json(list, files, err);
}

static int read_sentencepiece(struct assay_keys *keys, struct assay_token_list *list,
                              const struct assay_tokenizer_files *files, struct assay_error *err)
{
    bool space_prefix;
    if (read_pieces(list, &space_prefix, files, err) != 0)
        return -1;
    space_prefix = assay_json_flag(files->settings, "add_prefix_space", space_prefix);
    /* llama.cpp would put a space after each user-defined piece too, which SentencePiece
     * does not. */
    for (size_t id = 0; space_prefix && id < list->size; id++)
        if (list->types[id] == ASSAY_TOKEN_USER_DEFINED)
            list->types[id] = ASSAY_TOKEN_NORMAL;
    assay_keys_set_text(keys, "tokenizer.ggml.model", "llama");
    assay_keys_set_text(keys, "tokenizer.ggml.pre", "default");
    assay_keys_set_bool(keys, "tokenizer.ggml.add_space_prefix", space_prefix);
    return 0;
}

static int read_gemma4(struct assay_keys *keys, struct assay_token_list *list,
                       const struct assay_tokenizer_files *files, struct assay_error *err)
{
    const struct assay_stages *stages = &files->stages;
    const json_t *model = json_object_get(files->tokenizer, "model");
    if (stages->space_prefix &&
        !(stages->prepend_scheme && strcmp(stages->prepend_scheme, "first") == 0))
        return assay_fail(err,
                          "%s: for Gemma 4, GGUF cannot hold the normalizer Prepend or the "
                          "prepend_scheme always",
                          files->origin);
    assay_keys_set_text(keys, "tokenizer.ggml.model", "gemma4");
    assay_keys_set_bool(keys, "tokenizer.ggml.add_space_prefix", false);
    if (assay_tokenizer_json_tokens(list, model, false, err) != 0 ||
        assay_tokenizer_json_merges(keys, model, err) != 0)
        return assay_fail_in(err, files->origin);
    return 0;
}

/* llama.cpp aborts at a character that it cannot spell. */
static int check_bytes(const struct assay_token_list *list, const json_t *model,
                       struct assay_error *err)
{
    if (model && !assay_json_flag(model, "byte_fallback", false))
        return assay_fail(err, "byte_fallback = false is not supported: GGUF cannot hold it");
    for (unsigned byte = 0; byte < 256; byte++) {
        char name[8], itself[2] = {(char)(byte < 128 ? byte : 0)};
        snprintf(name, sizeof name, "<0x%02X>", byte);
        if (!assay_is_utf8_byte(byte) || assay_token_list_find(list, name) >= 0 ||
            assay_token_list_find(list, itself) >= 0)
            continue;
        /* These are a space and a newline in the byte alphabet. */
        if (model && assay_token_list_find(list, "\u0120") >= 0 &&
            assay_token_list_find(list, "\u010a") >= 0)
            return assay_fail(err, "its vocabulary is byte-level, but its pre_tokenizer is not "
                                   "ByteLevel, so how to split text is lost; LlamaTokenizer saves "
                                   "such a file, and the base model's will do instead");
        return assay_fail(err, "it has no token %s for byte_fallback, which llama.cpp needs", name);
    }
    return 0;
}

/* Splitting before each space mark changes nothing unless a token has one inside. */
static int check_unsplit(const struct assay_token_list *list, struct assay_error *err)
{
    for (size_t id = 0; id < list->size; id++) {
        const struct assay_string text = list->texts[id];
        if (list->types[id] == ASSAY_TOKEN_NORMAL && text.size > 1 &&
            memmem(text.data + 1, text.size - 1, ASSAY_SPACE_MARK, strlen(ASSAY_SPACE_MARK)))
            return assay_fail(err,
                              "the pre_tokenizer Metaspace with split = true is not "
                              "supported; a GGUF file would use token %zu across words",
                              id);
    }
    return 0;
}

/* Reads one alternative of a pattern into `piece`, and returns where it ends; NULL if it is more
 * than escaped characters. */
static const char *read_literal(struct assay_buffer *piece, const char *pattern)
{
    piece->size = 0;
    for (; *pattern && *pattern != '|'; pattern++) {
        if (*pattern == '\\' && pattern[1] && !isalnum((unsigned char)pattern[1]))
            pattern++;
        else if (strchr("\\()[]{}?*+^$.", *pattern))
            return NULL;
        assay_buffer_append(piece, pattern, 1);
    }
    return piece->size && !piece->failed ? pattern : NULL;
}

/* Transformers writes SentencePiece's user-defined pieces as a Split on any of them. With a space
 * prefix they stay ordinary, as they do in tokenizer.model. */
static int mark_whole_pieces(struct assay_keys *keys, struct assay_token_list *list,
                             const char *pattern, struct assay_error *err)
{
    const bool has_prefix = assay_keys_number(keys, "tokenizer.ggml.add_space_prefix", 0) != 0;
    size_t ordinary = 0;
    struct assay_buffer piece = {0};
    if (assay_token_list_index(list, err) != 0)
        return -1;
    while (*pattern) {
        pattern = read_literal(&piece, pattern + (*pattern == '|'));
        const long id = pattern ? assay_token_list_find(list, piece.data) : -1;
        if (id < 0) {
            assay_buffer_free(&piece);
            return assay_fail(err, "the pre_tokenizer Split is not supported, unless on whole "
                                   "tokens; a GGUF file would give other tokens");
        }
        if (list->types[id] != ASSAY_TOKEN_NORMAL)
            continue;
        if (has_prefix)
            ordinary++;
        else
            list->types[id] = ASSAY_TOKEN_USER_DEFINED;
    }
    if (ordinary)
        assay_add_caveat(keys,
                         "llama.cpp would put a space after each user-defined piece, so %zu are "
                         "ordinary tokens, and may be split.",
                         ordinary);
    assay_buffer_free(&piece);
    return 0;
}

int assay_convert_characters(struct assay_keys *keys, struct assay_token_list *list,
                             const struct assay_tokenizer_files *files, struct assay_error *err)
{
    const struct assay_stages *stages = &files->stages;
    const int status = files->tokenizer && assay_tokenizer_is_for(files, "gemma4")
                           ? read_gemma4(keys, list, files, err)
                           : read_sentencepiece(keys, list, files, err);
    if (status != 0 || assay_add_tokens(list, keys, files, err) != 0)
        return -1;
    if (stages->whole_pieces && mark_whole_pieces(keys, list, stages->whole_pieces, err) != 0)
        return assay_fail_in(err, files->origin);
    if (check_bytes(list, json_object_get(files->tokenizer, "model"), err) != 0 ||
        (stages->splits_words && check_unsplit(list, err) != 0))
        return assay_fail_in(err, files->origin);
    if (stages->prepend_scheme)
        assay_keys_set_text(keys, "tokenizer.ggml.metaspace.prepend_scheme",
                            stages->prepend_scheme);
    return assay_token_list_write(list, keys, true, err);
}
