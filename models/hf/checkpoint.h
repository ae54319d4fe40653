/* A Hugging Face checkpoint as a source: the GGUF file that it converts to, without the file. */
#ifndef ASSAY_MODELS_HF_CHECKPOINT_H
#define ASSAY_MODELS_HF_CHECKPOINT_H

#include "gguf/source.h"
#include "models/hf/config_reader.h"
#include "models/hf/side_files.h"

/* Everything but the weights' values is checked before it returns. */
struct assay_source *assay_checkpoint_open(const char *folder, struct assay_error *err);

/* Opens a checkpoint whose config has been read. `name` is for messages, and `title` is the model's
 * name. `repo` is its OWNER/NAME on the hub, or NULL. */
struct assay_source *assay_checkpoint_convert(const char *name, const char *folder,
                                              const struct assay_config *config, const char *title,
                                              const char *repo, struct assay_error *err);

/* Turns .../models--OWNER--NAME/snapshots/COMMIT, a folder of Hugging Face's cache, into OWNER/NAME
 * in place. NULL for any other path. */
const char *assay_repo_of_snapshot(char *path);

#endif
