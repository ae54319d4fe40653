/* tokenizer.model, SentencePiece's own file: a protocol buffer, of which a few fields matter. */
#ifndef ASSAY_QUANTIZE_CONVERT_TOKENIZER_SENTENCEPIECE_H
#define ASSAY_QUANTIZE_CONVERT_TOKENIZER_SENTENCEPIECE_H

#include "quantize/convert/tokenizer/token_list.h"

/* Fills `list` with the pieces, and says whether a space goes before the text. */
int assay_sentencepiece_read(struct assay_token_list *list, bool *space_prefix, const char *path,
                             struct assay_error *err);

#endif
