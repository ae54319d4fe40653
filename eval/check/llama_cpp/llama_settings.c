#include "eval/check/llama_cpp/llama_settings.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"

/* The names are llama.cpp's. */
static const struct assay_llama_option options[] = {
    {{"--model", "-m", "LLAMA_ARG_MODEL"}, .reserved = true, .always_overridden = true},
    {{"--file", "-f"}, .reserved = true, .always_overridden = true},
    {{"--binary-file", "-bf"}, .reserved = true, .always_overridden = true},
    {{"--prompt", "-p"}, .reserved = true, .always_overridden = true},
    {{"--ctx-size", "-c", "LLAMA_ARG_CTX_SIZE"}, .reserved = true, .always_overridden = true},
    {{"--chunks"}, .reserved = true, .always_overridden = true},
    {{"--kl-divergence-base", "--save-all-logits"}, .reserved = true, .always_overridden = true},
    {{"--cache-type-k", "-ctk", "LLAMA_ARG_CACHE_TYPE_K"}, .always_overridden = true},
    {{"--cache-type-v", "-ctv", "LLAMA_ARG_CACHE_TYPE_V"}, .always_overridden = true},

    /* Another model, or another job. */
    {{"--hf-repo", "-hf", "-hfr", "LLAMA_ARG_HF_REPO"}, .reserved = true, .undo = {"-hf", ""}},
    {{"--hf-file", "-hff", "LLAMA_ARG_HF_FILE"}, .reserved = true, .undo = {"-hff", ""}},
    {{"--hf-token", "-hft", "HF_TOKEN"}, .reserved = true, .undo = {"-hft", ""}},
    {{"--model-url", "-mu", "LLAMA_ARG_MODEL_URL"}, .reserved = true, .undo = {"-mu", ""}},
    {{"--docker-repo", "-dr", "LLAMA_ARG_DOCKER_REPO"}, .reserved = true, .undo = {"-dr", ""}},
    {{"--ppl-stride"}, .reserved = true, .undo = {"--ppl-stride", "0"}},
    {{"--kl-divergence"}, .reserved = true},
    {{"--hellaswag"}, .reserved = true},
    {{"--winogrande"}, .reserved = true},
    {{"--multiple-choice"}, .reserved = true},

    /* Another function of the same file, which the user may still ask for by a flag. */
    {{"--escape", "-e", "--no-escape"}, .undo = {"--no-escape"}},
    {{"--rope-freq-base", "LLAMA_ARG_ROPE_FREQ_BASE"}, .undo = {"--rope-freq-base", "0"}},
    {{"--rope-freq-scale", "LLAMA_ARG_ROPE_FREQ_SCALE"}, .undo = {"--rope-freq-scale", "0"}},
    {{"--rope-scale", "LLAMA_ARG_ROPE_SCALE"}, .undo = {"--rope-freq-scale", "0"}},
    {{"--yarn-orig-ctx", "LLAMA_ARG_YARN_ORIG_CTX"}, .undo = {"--yarn-orig-ctx", "0"}},
    {{"--yarn-ext-factor", "LLAMA_ARG_YARN_EXT_FACTOR"}, .undo = {"--yarn-ext-factor", "-1"}},
    {{"--yarn-attn-factor", "LLAMA_ARG_YARN_ATTN_FACTOR"}, .undo = {"--yarn-attn-factor", "-1"}},
    {{"--yarn-beta-slow", "LLAMA_ARG_YARN_BETA_SLOW"}, .undo = {"--yarn-beta-slow", "-1"}},
    {{"--yarn-beta-fast", "LLAMA_ARG_YARN_BETA_FAST"}, .undo = {"--yarn-beta-fast", "-1"}},
    {.names = {"--rope-scaling", "LLAMA_ARG_ROPE_SCALING_TYPE"}},
    {.names = {"--shard", "--ple", "LLAMA_ARG_SHARD"}},
    {.names = {"--override-kv"}},
    {.names = {"--lora"}},
    {.names = {"--lora-scaled"}},
    {.names = {"--control-vector"}},
    {.names = {"--control-vector-scaled"}},
    {.names = {"LLAMA_MOE_RANDOM_ROUTING"}},
};

/* A key of config.ini is a flag without its dashes, and a long flag may have _ for -. */
static bool is_spelling(struct assay_string given, const char *name)
{
    const bool is_long_flag = given.size > 2 && memcmp(given.data, "--", 2) == 0;
    if (given.size && given.data[0] != '-')
        name += strspn(name, "-");
    if (given.size != strlen(name))
        return false;
    for (size_t i = 0; i < given.size; i++)
        if (given.data[i] != name[i] && !(is_long_flag && given.data[i] == '_' && name[i] == '-'))
            return false;
    return true;
}

const struct assay_llama_option *assay_llama_option(struct assay_string name)
{
    for (size_t i = 0; i < ASSAY_COUNT(options); i++)
        for (size_t n = 0; n < ASSAY_MAX_OPTION_NAMES && options[i].names[n]; n++)
            if (is_spelling(name, options[i].names[n]))
                return &options[i];
    return NULL;
}

/* Takes what comes before the first of `ends` from `*text`, and that character too. */
static struct assay_string take_until(struct assay_string *text, const char *ends)
{
    struct assay_string taken = {text->data, 0};
    while (taken.size < text->size && !strchr(ends, text->data[taken.size]))
        taken.size++;
    const size_t used = assay_min(taken.size + 1, text->size);
    *text = (struct assay_string){text->data + used, text->size - used};
    return taken;
}

static struct assay_string trimmed(struct assay_string text)
{
    while (text.size && (text.data[0] == ' ' || text.data[0] == '\t'))
        text = (struct assay_string){text.data + 1, text.size - 1};
    while (text.size && (text.data[text.size - 1] == ' ' || text.data[text.size - 1] == '\t'))
        text.size--;
    return text;
}

static void set_text(json_t *object, struct assay_string name, struct assay_string value)
{
    json_t *key = assay_json_string(name);
    json_object_set_new(object, json_string_value(key), assay_json_string(value));
    json_decref(key);
}

/* Keys before any section count as [default], which wins over [*]. */
void assay_llama_parse_config(json_t *config, struct assay_string text)
{
    json_t *defaults = json_object(), *section = defaults;
    while (text.size) {
        struct assay_string whole_line = take_until(&text, "\r\n"),
                            line = trimmed(take_until(&whole_line, ";#"));
        if (line.size && line.data[0] == '[') {
            take_until(&line, "[");
            const struct assay_string name = trimmed(take_until(&line, "]"));
            section = assay_string_is(name, "default") ? defaults : NULL;
            if (assay_string_is(name, "*"))
                section = config;
        } else if (section && line.size && memchr(line.data, '=', line.size)) {
            const struct assay_string key = trimmed(take_until(&line, "="));
            set_text(section, key, trimmed(line));
        }
    }
    json_object_update(config, defaults);
    json_decref(defaults);
}

static int read_config_file(json_t *config, const char *root, const char *rest,
                            struct assay_error *err)
{
    char path[PATH_MAX];
    struct assay_buffer text = {0};
    if (assay_path(path, err, "%s%s/llama.cpp/config.ini", root, rest) != 0)
        return -1;
    if (!assay_exists(path))
        return 0;
    const int status = assay_read_file(&text, path, ASSAY_MAX_TYPED_BYTES, err);
    if (status == 0)
        assay_llama_parse_config(config, (struct assay_string){text.data, text.size});
    assay_buffer_free(&text);
    return status;
}

int assay_llama_read_config(json_t **config, struct assay_error *err)
{
    const char *chosen = assay_setting("XDG_CONFIG_HOME"), *home = assay_setting("HOME");
    *config = json_object();
    if (!*config)
        return assay_fail_machine(err, "out of memory");
    if (read_config_file(*config, "/etc", "", err) != 0)
        return -1;
    if (chosen)
        return read_config_file(*config, chosen, "", err);
    if (home)
        return read_config_file(*config, home, "/.config", err);
    return 0;
}

static json_t *read_environment(void)
{
    static const char *const prefixes[] = {"LLAMA_", "GGML_", "CUDA_", "HIP_", "OMP_", "OPENBLAS_"};
    json_t *found = json_object();
    for (char *const *entry = environ; *entry; entry++) {
        struct assay_string value = assay_string_of(*entry);
        const struct assay_string name = take_until(&value, "=");
        for (size_t i = 0; i < ASSAY_COUNT(prefixes); i++)
            if (assay_starts_with(*entry, prefixes[i]))
                set_text(found, name, value);
    }
    return found;
}

static bool names_a_secret(const char *name)
{
    static const char *const words[] = {"token", "hft", "key", "secret", "pass", "auth", "cred"};
    for (size_t i = 0; i < ASSAY_COUNT(words); i++)
        if (strcasestr(name, words[i]))
            return true;
    return false;
}

/* A path, an address or JSON may be private whatever its name. */
static json_t *without_secrets(json_t *settings, json_t *overridden)
{
    json_t *shown = json_object(), *value;
    const char *name;
    json_object_foreach (settings, name, value) {
        if (names_a_secret(name))
            continue;
        const bool is_plain = !strpbrk(json_string_value(value), "/@{\"");
        json_object_set_new(shown, name,
                            is_plain ? json_incref(value) : json_string("(not shown)"));
        if (assay_llama_option(assay_string_of(name)))
            json_array_append_new(overridden, json_string(name));
    }
    return shown;
}

int assay_llama_record_settings(json_t *settings, struct assay_error *err)
{
    json_t *config = NULL, *environment = read_environment(), *overridden = json_array();
    int status = assay_llama_read_config(&config, err);
    if (status != 0)
        goto done;
    if (json_object_set_new(settings, "llama_environment",
                            without_secrets(environment, overridden)) != 0 ||
        json_object_set_new(settings, "llama_config", without_secrets(config, overridden)) != 0 ||
        json_object_set(settings, "llama_overridden", overridden) != 0)
        status = assay_fail_machine(err, "out of memory");
done:
    json_decref(overridden);
    json_decref(environment);
    json_decref(config);
    return status;
}
