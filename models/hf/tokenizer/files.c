#include "models/hf/tokenizer/files.h"

#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "models/hf/tokenizer/tekken.h"
#include "models/hf/tokenizer/tiktoken.h"

bool assay_tokenizer_has_file(const struct assay_tokenizer_files *files, const char *name)
{
    char path[PATH_MAX];
    struct assay_error too_long;
    struct stat link;
    return assay_path(path, &too_long, "%s/%s", files->folder, name) == 0 &&
           lstat(path, &link) == 0;
}

bool assay_tokenizer_is_for(const struct assay_tokenizer_files *files, const char *prefix)
{
    return strncasecmp(assay_json_text(files->config, "model_type", ""), prefix, strlen(prefix)) ==
           0;
}

bool assay_tokenizer_uses_map(const struct assay_tokenizer_files *files)
{
    return !assay_json_member(files->settings, "added_tokens_decoder");
}

static json_t *parse_merges(const struct assay_buffer *text)
{
    json_t *merges = json_array();
    for (const char *line = text->data;
         *line && json_array_size(merges) <= ASSAY_MAX_JSON_VALUES;) {
        size_t size = strcspn(line, "\n");
        if (size && !(line == text->data && assay_starts_with(line, "#version")))
            json_array_append_new(merges, assay_json_string((struct assay_string){line, size}));
        line += size + (line[size] == '\n');
    }
    return merges;
}

/* Transformers' classes, less the ending Tokenizer or TokenizerFast. */
static const struct tokenizer_class {
    const char *name;
    const char *scheme; /* that it gives to vocab.json; or NULL if it does not read that */
} classes[] = {
    {"GPT2", "gpt-2"},     {"GPTNeoX", "gpt-2"}, {"Qwen2", "qwen2"},
    {"Qwen3_5", "qwen35"}, {"PreTrained", NULL}, {"Llama", NULL},
    {"CodeLlama", NULL},   {"Gemma", NULL},      {"", NULL}, /* TokenizersBackend */
};

/* NULL for an unknown one. */
static const struct tokenizer_class *class_of(const struct assay_tokenizer_files *files)
{
    const char *name = assay_json_text(files->settings, "tokenizer_class", NULL);
    if (!name)
        name = assay_tokenizer_is_for(files, "qwen") ? "Qwen2Tokenizer" : "GPT2Tokenizer";
    /* Qwen3.5's files name the class of Qwen2, and Transformers knows better. */
    if (assay_starts_with(name, "Qwen2") && assay_tokenizer_is_for(files, "qwen3_5"))
        name = "Qwen3_5Tokenizer";
    for (size_t i = 0; i < ASSAY_COUNT(classes); i++)
        if (assay_starts_with(name, classes[i].name) &&
            assay_starts_with(name + strlen(classes[i].name), "Tokenizer"))
            return &classes[i];
    return NULL;
}

static int load_pair(struct assay_tokenizer_files *files, struct assay_error *err)
{
    const struct tokenizer_class *class = class_of(files);
    if (!class || !class->scheme)
        return assay_fail(err,
                          "tokenizer_config.json: how the tokenizer_class %s splits text is not "
                          "known, and there is no tokenizer.json to say",
                          assay_json_text(files->settings, "tokenizer_class", ""));
    files->scheme = class->scheme;

    char path[PATH_MAX];
    json_t *vocabulary = NULL;
    struct assay_buffer text = {0};
    int status = -1;
    if (assay_json_load(&vocabulary, files->folder, "vocab.json", true, err) != 0 ||
        assay_path(path, err, "%s/merges.txt", files->folder) != 0 ||
        assay_read_edited_file(&text, path, ASSAY_MAX_PARSED_BYTES, err) != 0)
        goto done;
    files->tokenizer = json_pack("{s{sO so} s{ss}}", "model", "vocab", vocabulary, "merges",
                                 parse_merges(&text), "pre_tokenizer", "type", "ByteLevel");
    status = files->tokenizer ? 0 : assay_fail_machine(err, "out of memory");
done:
    assay_buffer_free(&text);
    json_decref(vocabulary);
    return status;
}

static int load_tekken(struct assay_tokenizer_files *files, struct assay_error *err)
{
    if (!files->settings)
        files->settings = json_object();
    return assay_tekken_load(&files->tokenizer, files->settings, files->folder, err);
}

/* Moonshot's own class, whose pattern is in its code. That code is known by its name. */
static bool has_kimis_class(const struct assay_tokenizer_files *files)
{
    static const char *const modules[] = {"tokenization_kimi.TikTokenTokenizer",
                                          "tokenization_moonshot.TikTokenTokenizer"};
    const json_t *listed =
        json_object_get(json_object_get(files->settings, "auto_map"), "AutoTokenizer");
    const char *name = json_string_value(json_array_get(listed, 0));
    return name && (assay_ends_with(name, modules[0]) || assay_ends_with(name, modules[1]));
}

static int load_tiktoken(struct assay_tokenizer_files *files, size_t size, struct assay_error *err)
{
    if (!has_kimis_class(files))
        return assay_fail(err, "tiktoken.model does not say how to split text, and the auto_map of "
                               "tokenizer_config.json does not name Kimi's TikTokenTokenizer, the "
                               "only such class that is supported");
    files->scheme = "kimi-k2";
    return assay_tiktoken_load(&files->tokenizer, &files->unmerged, files->settings, files->folder,
                               size, err);
}

static int load_tokenizer(struct assay_tokenizer_files *files, size_t size, struct assay_error *err)
{
    if (assay_tokenizer_has_file(files, "tokenizer.json")) {
        files->origin = "tokenizer.json";
        return assay_json_load(&files->tokenizer, files->folder, files->origin, true, err);
    }
    if (assay_tokenizer_has_file(files, "tekken.json")) {
        files->origin = "tekken.json";
        return load_tekken(files, err);
    }
    if (assay_tokenizer_has_file(files, "tiktoken.model")) {
        files->origin = "tiktoken.model";
        return load_tiktoken(files, size, err);
    }
    if (assay_tokenizer_has_file(files, "vocab.json")) {
        files->origin = "vocab.json";
        return load_pair(files, err);
    }
    files->origin = "tokenizer.model";
    if (!assay_tokenizer_has_file(files, files->origin))
        return assay_fail(err,
                          "%s has no tokenizer: none of tokenizer.json, tokenizer.model, "
                          "tekken.json, tiktoken.model and vocab.json",
                          files->folder);
    return 0;
}

/* A guess at a flag would change the tokens of every prompt. */
static int check_settings(const struct assay_tokenizer_files *files, struct assay_error *err)
{
    static const char *const flags[] = {"add_bos_token",     "add_eos_token",
                                        "add_prefix_space",  "clean_up_tokenization_spaces",
                                        "fix_mistral_regex", NULL};
    static const char *const unsupported[] = {"do_lower_case", "split_special_tokens", NULL};
    const json_t *settings = files->settings;
    if (assay_json_check_flags(settings, flags, err) != 0 ||
        assay_json_check_flags(settings, unsupported, err) != 0)
        return -1;
    for (const char *const *name = unsupported; *name; name++)
        if (assay_json_flag(settings, *name, false))
            return assay_fail(err, "%s = true is not supported: GGUF cannot hold it", *name);
    if (!class_of(files) && !has_kimis_class(files) && assay_json_member(settings, "auto_map"))
        return assay_fail(err,
                          "the tokenizer_class %s is code of the model's own (auto_map), which "
                          "GGUF cannot hold",
                          assay_json_text(settings, "tokenizer_class", ""));
    /* Only the byte-level classes build their pre-tokenizer from this flag. */
    if (assay_json_flag(settings, "add_prefix_space", false) && files->stages.byte_level &&
        (!class_of(files) || class_of(files)->scheme))
        return assay_fail(err, "add_prefix_space = true is not supported: GGUF cannot hold it for "
                               "a byte-level tokenizer");
    return 0;
}

int assay_tokenizer_files_load(struct assay_tokenizer_files *files, const char *folder,
                               const char *model_folder, size_t size, struct assay_error *err)
{
    const struct {
        json_t **json;
        const char *name;
        int (*load)(json_t **, const char *, const char *, bool, struct assay_error *);
        const char *folder;
    } wanted[] = {
        {&files->settings, "tokenizer_config.json", assay_json_load, folder},
        {&files->special, "special_tokens_map.json", assay_json_load, folder},
        {&files->added, "added_tokens.json", assay_json_load, folder},
        {&files->config, "config.json", assay_json_load_config, model_folder},
        {&files->generation, "generation_config.json", assay_json_load_config, model_folder},
    };
    for (size_t i = 0; i < ASSAY_COUNT(wanted); i++) {
        files->folder = wanted[i].folder;
        if (assay_tokenizer_has_file(files, wanted[i].name) &&
            wanted[i].load(wanted[i].json, files->folder, wanted[i].name, true, err) != 0)
            return -1;
    }
    files->folder = folder;
    if (load_tokenizer(files, size, err) != 0)
        return -1;
    if (files->tokenizer &&
        (assay_tokenizer_json_check(json_object_get(files->tokenizer, "model"), err) != 0 ||
         assay_stages_read(&files->stages, files->tokenizer, err) != 0))
        return assay_fail_in(err, files->origin);
    if (check_settings(files, err) != 0)
        return assay_fail_in(err, "tokenizer_config.json");
    if (assay_json_flag(files->settings, "fix_mistral_regex", false) &&
        assay_tokenizer_is_for(files, "mistral"))
        files->scheme = "tekken";
    return 0;
}

void assay_tokenizer_files_free(struct assay_tokenizer_files *files)
{
    json_decref(files->tokenizer);
    json_decref(files->settings);
    json_decref(files->special);
    json_decref(files->added);
    json_decref(files->config);
    json_decref(files->generation);
}
