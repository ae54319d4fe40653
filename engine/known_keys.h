/* The table of the keys under a model's architecture: which the engine implements, and which it may
 * pass over. A model with any other is not run, since the figures would be those of another model.
 */
#ifndef ASSAY_ENGINE_KNOWN_KEYS_H
#define ASSAY_ENGINE_KNOWN_KEYS_H

#include "engine/hparams.h"

struct assay_known_key {
    const char *name; /* after the architecture's; if it ends in a dot, any that starts so */
    /* The families that read it: those with this trait, all if it is ASSAY_EVERY_FAMILY, or none.
     */
    int read_by;
    enum assay_key_form {
        ASSAY_WHOLE, /* a flag is one too */
        ASSAY_REAL,
        ASSAY_WHOLE_BY_LAYER, /* one for all layers, or a list */
        ASSAY_TEXT,
    } form;
    /* For the other families: whether its value asks for nothing but what the engine does. */
    bool (*is_harmless)(const struct assay_key *key, const struct assay_hparams *hparams);
    /* If not 0, the key is just the member of the hparams at this offset: a size_t or a double. */
    size_t member;
    bool optional; /* such a member is not written if it is 0 */
};

enum {
    ASSAY_EVERY_FAMILY = -1
};

/* Ends with a NULL name. */
extern const struct assay_known_key assay_known_keys[];

bool assay_reads_key(const struct assay_family *family, const struct assay_known_key *known);

/* Before a hparams is read: refuses a key that is unknown, or is read and has the wrong form. */
int assay_check_key_names(const struct assay_keys *keys, const struct assay_family *family,
                          struct assay_error *err);

/* Once it is settled: refuses a key that was not read and is not harmless. */
int assay_check_unread_keys(const struct assay_keys *keys, const struct assay_hparams *hparams,
                            struct assay_error *err);

#endif
