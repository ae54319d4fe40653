#include "engine/tokenizer/special.h"

#include <stdio.h>
#include <string.h>

/* The spellings are those of llama.cpp's llama-vocab.cpp. DeepSeek's have U+FF5C and U+2581. */
static const char *const end_spellings[] = {"</s>",
                                            "<eos>",
                                            "<EOT>",
                                            "_<EOT>",
                                            "[EOT]",
                                            "[EOS]",
                                            "[e~[",
                                            "<|endoftext|>",
                                            "<|end_of_text|>",
                                            "<|im_end|>",
                                            "<|eot|>",
                                            "<|eot_id|>",
                                            "<|eom_id|>",
                                            "<|end|>",
                                            "<|return|>",
                                            "<|call|>",
                                            "<|calls|>",
                                            "<|flush|>",
                                            "<end_of_turn>",
                                            "<end_of_utterance>",
                                            "<turn|>",
                                            "<|tool_response>",
                                            "<|ifm|im_end|>",
                                            "<\uff5cend\u2581of\u2581sentence\uff5c>",
                                            NULL};

/* gpt-oss's marks, which a server must see in the text. */
static const char *const shown_spellings[] = {"<|start|>", "<|channel|>", "<|message|>",
                                              "<|constrain|>", NULL};

/* Unless a key names the token that has a purpose, a spelling does, and makes it a
 * control token. */
static const struct purpose {
    const char *name, *old_name; /* in the key */
    bool ends;
    const char *spellings[10];
} purposes[] = {
    {"eot", .ends = true},
    {"eom", .ends = true},
    {"fim_pre", "prefix",
     .spellings = {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<\uff5cfim\u2581begin\uff5c>",
                   "<PRE>", "\u2581<PRE>", "<|code_prefix|>", "<|prefix|>",
                   "<|plamo:fim_prefix|>"}},
    {"fim_suf", "suffix",
     .spellings = {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<\uff5cfim\u2581hole\uff5c>",
                   "<SUF>", "\u2581<SUF>", "<|code_suffix|>", "<|suffix|>",
                   "<|plamo:fim_suffix|>"}},
    {"fim_mid", "middle",
     .spellings = {"<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<\uff5cfim\u2581end\uff5c>",
                   "<MID>", "\u2581<MID>", "<|code_middle|>", "<|middle|>",
                   "<|plamo:fim_middle|>"}},
    {"fim_pad", .ends = true,
     .spellings = {"<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"}},
    {"fim_rep", .ends = true,
     .spellings = {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"}},
    {"fim_sep", .ends = true, .spellings = {"<|file_sep|>", "<|plamo:file_separator|>"}},
};

struct marking {
    const struct assay_vocabulary *vocabulary;
    const struct assay_keys *keys;
    uint8_t *traits;
};

static int32_t id_of(const struct marking *job, const char *spelling)
{
    return assay_map_find(&job->vocabulary->ids, assay_string_of(spelling));
}

static bool has(const struct marking *job, const char *spelling)
{
    return id_of(job, spelling) >= 0;
}

/* These two pass over an id of -1. */
static void add_traits(const struct marking *job, int32_t id, unsigned traits)
{
    if (id >= 0)
        job->traits[id] |= (uint8_t)traits;
}

static void drop_traits(const struct marking *job, int32_t id, unsigned traits)
{
    if (id >= 0)
        job->traits[id] &= (uint8_t)~traits;
}

/* The token that a key gives the purpose `name`, or -1. */
static int32_t stated_id(const struct marking *job, const char *name)
{
    char key[64];
    snprintf(key, sizeof key, "tokenizer.ggml.%s_token_id", name);
    const double id = assay_keys_number(job->keys, key, -1);
    return id >= 0 && id < (double)job->vocabulary->size ? (int32_t)id : -1;
}

static void mark_purpose(const struct marking *job, const struct purpose *purpose)
{
    int32_t id = stated_id(job, purpose->name);
    if (id < 0 && purpose->old_name)
        id = stated_id(job, purpose->old_name);
    for (const char *const *spelling = purpose->spellings; id < 0 && *spelling; spelling++) {
        id = id_of(job, *spelling);
        add_traits(job, id, ASSAY_IS_CONTROL);
    }
    if (purpose->ends)
        add_traits(job, id, ASSAY_IS_END);
}

static void mark_spellings(const struct marking *job)
{
    for (const char *const *spelling = end_spellings; *spelling; spelling++)
        add_traits(job, id_of(job, *spelling), ASSAY_IS_CONTROL | ASSAY_IS_END);
    if (strcmp(assay_keys_text(job->keys, "tokenizer.ggml.pre", ""), "flint") == 0) {
        add_traits(job, id_of(job, "<|user|>"), ASSAY_IS_CONTROL | ASSAY_IS_END);
        add_traits(job, id_of(job, "<|observation|>"), ASSAY_IS_CONTROL | ASSAY_IS_END);
    }
    for (const char *const *spelling = shown_spellings; *spelling; spelling++) {
        drop_traits(job, id_of(job, *spelling), ASSAY_IS_CONTROL);
        add_traits(job, id_of(job, *spelling), ASSAY_IS_LITERAL);
    }
    /* In gpt-oss and Solar, <|end|> closes one message of a turn. */
    if ((has(job, "<|call|>") || has(job, "<|calls|>")) &&
        (has(job, "<|return|>") || has(job, "<|flush|>"))) {
        drop_traits(job, id_of(job, "<|end|>"), ASSAY_IS_CONTROL | ASSAY_IS_END);
        add_traits(job, id_of(job, "<|end|>"), ASSAY_IS_LITERAL);
    }
    /* In Gemma 4 and Beam, </s> is HTML. */
    if (has(job, "<|tool_response>") || has(job, "<rfl:parameter name=\""))
        drop_traits(job, id_of(job, "</s>"), ASSAY_IS_CONTROL | ASSAY_IS_LITERAL | ASSAY_IS_END);
}

enum assay_stripping assay_stripping_of(const struct assay_keys *keys)
{
    static const char *const jina[] = {"jina-v2-de", "jina-v2-es", "jina-v2-code", NULL};
    const char *name = assay_keys_text(keys, "general.name", "");
    if (assay_listed(assay_keys_text(keys, "tokenizer.ggml.pre", ""), jina))
        return ASSAY_STRIPPING_JINA;
    if (strcasestr(name, "phi-3") || strcasestr(name, "phi3"))
        return ASSAY_STRIPPING_PHI3;
    return strcasestr(name, "modern-bert") ? ASSAY_STRIPPING_MODERN_BERT : ASSAY_STRIPPING_NONE;
}

static void mark_stripping(const struct marking *job)
{
    static const char *const spared[] = {"<unk>", "<s>", "<|endoftext|>", NULL};
    const enum assay_stripping stripping = assay_stripping_of(job->keys);
    if (stripping == ASSAY_STRIPPING_JINA)
        add_traits(job, id_of(job, "<mask>"), ASSAY_STRIPS_LEFT);
    if (stripping == ASSAY_STRIPPING_MODERN_BERT)
        add_traits(job, id_of(job, "[MASK]"), ASSAY_STRIPS_LEFT);
    if (stripping == ASSAY_STRIPPING_PHI3) {
        for (size_t id = 0; id < job->vocabulary->size; id++)
            add_traits(job, (int32_t)id, ASSAY_STRIPS_RIGHT);
        for (const char *const *spelling = spared; *spelling; spelling++)
            drop_traits(job, id_of(job, *spelling), ASSAY_STRIPS_RIGHT);
    }
}

uint8_t *assay_token_traits(const struct assay_vocabulary *vocabulary,
                            const struct assay_keys *keys, int32_t eos, struct assay_error *err)
{
    const struct marking job = {vocabulary, keys, assay_alloc(vocabulary->size, 1, err)};
    if (!job.traits)
        return NULL;
    for (int32_t id = 0; (size_t)id < vocabulary->size; id++) {
        const int32_t type = assay_token_type(vocabulary, id);
        if (type == ASSAY_TOKEN_CONTROL || type == ASSAY_TOKEN_UNKNOWN)
            job.traits[id] = ASSAY_IS_CONTROL;
        else if (type == ASSAY_TOKEN_USER_DEFINED)
            job.traits[id] = ASSAY_IS_LITERAL;
    }
    add_traits(&job, eos, ASSAY_IS_END);
    for (size_t i = 0; i < ASSAY_COUNT(purposes); i++)
        mark_purpose(&job, &purposes[i]);
    mark_spellings(&job);
    mark_stripping(&job);
    return job.traits;
}
