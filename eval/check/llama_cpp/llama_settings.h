/* What reaches a llama.cpp build besides its command line: its environment, and the config.ini
 * files that newer builds read. A setting that changes the job would make a sound build look wrong,
 * so it is overridden. One that only chooses how the job is done is left, and all are recorded. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_LLAMA_SETTINGS_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_LLAMA_SETTINGS_H

#include "base/json.h"

enum {
    ASSAY_MAX_OPTION_NAMES = 4
};

/* An option of llama-perplexity's that changes the model, the text or what is computed. */
struct assay_llama_option {
    const char *names[ASSAY_MAX_OPTION_NAMES]; /* its flags, the long one first, and its variable */
    bool reserved;                             /* the user may not pass it on */
    bool always_overridden;                    /* by a flag that assay always passes */
    const char *undo[2];                       /* else the words that restore its default, if any */
};

/* The option that a flag, a variable or a key of config.ini names; NULL for any other. */
const struct assay_llama_option *assay_llama_option(struct assay_string name);

/* Adds the keys and values in `text` that apply to every model to the object `config`. */
void assay_llama_parse_config(json_t *config, struct assay_string text);

/* Parses the system's config.ini, then the user's. Release `*config` even if this fails. */
int assay_llama_read_config(json_t **config, struct assay_error *err);

/* Adds `llama_environment`, `llama_config` and `llama_overridden` to `settings`, with
 * no secrets. */
int assay_llama_record_settings(json_t *settings, struct assay_error *err);

#endif
