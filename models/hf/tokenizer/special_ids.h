/* Which token is BOS, EOS and so on, which are added to a text, and which end generation. */
#ifndef ASSAY_MODELS_HF_TOKENIZER_SPECIAL_IDS_H
#define ASSAY_MODELS_HF_TOKENIZER_SPECIAL_IDS_H

#include "models/hf/tokenizer/files.h"
#include "models/hf/tokenizer/token_list.h"

/* `keys` must have the rest of the tokenizer, chat templates included. */
int assay_write_special_ids(struct assay_keys *keys, const struct assay_token_list *list,
                            const struct assay_tokenizer_files *files, struct assay_error *err);

#endif
