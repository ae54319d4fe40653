/* The keys under a model's architecture that the engine implements, and those that it may pass
 * over. A model with any other key is not run, since the figures would be those of
 * another model. */
#ifndef ASSAY_ENGINE_KNOWN_KEYS_H
#define ASSAY_ENGINE_KNOWN_KEYS_H

#include "engine/hparams.h"

/* The values of expert_gating_func. */
enum {
    ASSAY_SOFTMAX_GATING = 1,
    ASSAY_SIGMOID_GATING = 2,
};

/* Copy the keys that are just a member of the hparams. An absent key leaves its member alone. */
void assay_read_member_keys(struct assay_hparams *hparams, const struct assay_keys *keys);
void assay_write_member_keys(struct assay_keys *keys, const struct assay_hparams *hparams);

/* Before the hparams are read: refuses a key that is unknown, or is read and has the wrong form. */
int assay_check_key_names(const struct assay_keys *keys, const struct assay_family *family,
                          struct assay_error *err);

/* Once they are complete: refuses a key that was not read and is not harmless. */
int assay_check_unread_keys(const struct assay_keys *keys, const struct assay_hparams *hparams,
                            struct assay_error *err);

#endif
