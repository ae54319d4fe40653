/* How an embedding model pools its tokens, from the files of Sentence Transformers. */
#ifndef ASSAY_MODELS_HF_POOLING_H
#define ASSAY_MODELS_HF_POOLING_H

#include "base/file.h"
#include "models/hf/config.h"

/* The file of settings that `folder`/modules.json names for its pooling, inside `folder`; empty if
 * there is none. Refuses any module that GGUF cannot express. */
int assay_find_pooling_file(char name[PATH_MAX], const char *folder, struct assay_error *err);

/* Leaves `*pooling` as it is if `folder` has none. */
int assay_read_pooling(enum assay_pooling *pooling, const char *folder, struct assay_error *err);

#endif
