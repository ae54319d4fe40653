/* Whether a snapshot in Hugging Face's cache has all that conversion reads. */
#ifndef ASSAY_MODELS_HF_PARTIAL_H
#define ASSAY_MODELS_HF_PARTIAL_H

#include <stdbool.h>

#include "base/error.h"

#define ASSAY_TEMPLATES_FOLDER "additional_chat_templates"

/* Refuses a snapshot that lacks a file which its commit is known to have. With `refuse_doubt`, also
 * one that lacks the tokenizer's settings or any chat template, unless its commit is known to lack
 * them too. Any other folder passes. */
int assay_refuse_partial_snapshot(const char *folder, bool refuse_doubt, struct assay_error *err);

#endif
