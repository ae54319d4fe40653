/* The files of a checkpoint that describe its tokenizer, as JSON. */
#ifndef ASSAY_MODELS_HF_TOKENIZER_FILES_H
#define ASSAY_MODELS_HF_TOKENIZER_FILES_H

#include "models/hf/tokenizer/stages.h"
#include "models/hf/tokenizer/tokenizer_json.h"

/* Any member but the folder may be NULL. Start from {0}. */
struct assay_tokenizer_files {
    const char *folder;
    /* tokenizer.json, or its equivalent made from tekken.json, from tiktoken.model, or from
     * vocab.json and merges.txt. */
    json_t *tokenizer;
    const char *origin;         /* the name of that file */
    struct assay_stages stages; /* of that file; all zero for tokenizer.model alone */
    const char *scheme; /* of splitting, where the settings imply it rather than that file */
    size_t unmerged;    /* tokens of tiktoken.model that no merge makes */
    json_t *settings;   /* tokenizer_config.json */
    json_t *special;    /* special_tokens_map.json */
    json_t *added;      /* added_tokens.json */
    json_t *config, *generation;
};

/* For a model that embeds `size` tokens. Refuses the settings that no GGUF file can hold. Free them
 * even if this fails. */
int assay_tokenizer_files_load(struct assay_tokenizer_files *files, const char *folder,
                               const char *model_folder, size_t size, struct assay_error *err);
void assay_tokenizer_files_free(struct assay_tokenizer_files *files);

/* Whether the folder has this name. A broken link counts, so that reading it fails. */
bool assay_tokenizer_has_file(const struct assay_tokenizer_files *files, const char *name);

/* Whether config.json's model_type starts with `prefix`. */
bool assay_tokenizer_is_for(const struct assay_tokenizer_files *files, const char *prefix);

/* Whether special_tokens_map.json counts. Transformers passes over it
 * beside added_tokens_decoder. */
bool assay_tokenizer_uses_map(const struct assay_tokenizer_files *files);

#endif
