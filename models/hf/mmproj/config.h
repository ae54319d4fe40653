/* Reading a projector's settings from config.json and from the config of the image processor. */
#ifndef ASSAY_MODELS_HF_MMPROJ_CONFIG_H
#define ASSAY_MODELS_HF_MMPROJ_CONFIG_H

#include "models/hf/mmproj/description.h"

/* The files that may hold the image processor's config. The first wins, and NULL is last. */
extern const char *const assay_processor_files[];

/* Whether config.json describes an encoder of images or sound, be it supported or not. */
bool assay_has_projector(const char *folder);

/* Needs no weights, and nothing of the text model's family. Free `config->keys` whatever happens.
 */
int assay_mm_config_read(struct assay_mm_config *config, const char *folder,
                         struct assay_error *err);

#endif
