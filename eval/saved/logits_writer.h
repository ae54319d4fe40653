/* Writes a measurement as one of llama.cpp's logits files. */
#ifndef ASSAY_EVAL_SAVED_LOGITS_WRITER_H
#define ASSAY_EVAL_SAVED_LOGITS_WRITER_H

#include "eval/tile.h"

struct assay_recorder *assay_logits_writer_open(const char *path, bool replace,
                                                const struct assay_chunks *chunks,
                                                size_t vocabulary, struct assay_error *err);

#endif
