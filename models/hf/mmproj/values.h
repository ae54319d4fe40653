/* Reading the values of a projector's config by their paths, such as vision_config.patch_size. A
 * number in a path is an index into an array. */
#ifndef ASSAY_MODELS_HF_MMPROJ_VALUES_H
#define ASSAY_MODELS_HF_MMPROJ_VALUES_H

#include "models/hf/mmproj/description.h"

/* NULL if it is absent or null. */
const json_t *assay_mm_value(const json_t *json, const char *path);

/* Fails, naming the setting and its value. */
int assay_mm_refuse(const json_t *json, const char *path, struct assay_error *err);

int assay_mm_read_settings(size_t *sizes, const json_t *json,
                           const struct assay_mm_setting *settings, struct assay_error *err);
int assay_mm_check_fixed(const json_t *json, const struct assay_mm_fixed_setting *settings,
                         struct assay_error *err);

/* Writes the key of the vision encoder's epsilon. */
int assay_mm_write_epsilon(struct assay_keys *keys, const json_t *json, const char *path,
                           double by_default, struct assay_error *err);

/* The side of a square of `area`, or 0 if no whole number is. */
size_t assay_mm_side(size_t area);

#endif
