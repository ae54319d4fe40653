/* The GGUF keys under a model's architecture, such as llama.block_count. They are named here
 * without that prefix. */
#ifndef ASSAY_ENGINE_MODEL_KEYS_H
#define ASSAY_ENGINE_MODEL_KEYS_H

#include "gguf/keys.h"

struct assay_hparams;

/* A row of engine/known_keys.c, or of a mixer's table of keys. */
struct assay_known_key {
    const char *name; /* if it ends in a dot, any key that starts so */
    /* The families that read it, among those that its table serves: those with this trait, all if
     * it is ASSAY_EVERY_FAMILY, or none if it is 0. */
    int64_t read_by;
    enum assay_key_form {
        ASSAY_WHOLE, /* a flag is one too */
        ASSAY_REAL,
        ASSAY_WHOLE_BY_LAYER, /* one for all layers, or a list */
        ASSAY_REAL_BY_LAYER,
        ASSAY_TEXT,
    } form;
    /* For the other families: whether its value asks for nothing but what the engine does. */
    bool (*is_harmless)(const struct assay_key *key, const struct assay_hparams *hparams);
    /* If not 0, the key is copied to and from the size_t or double at this offset in
     * the hparams. */
    size_t member;
    bool optional; /* such a member is not written if it is 0 */
    bool (*is_written)(const struct assay_hparams *hparams); /* NULL, or another condition */
};

enum {
    ASSAY_EVERY_FAMILY = -1
};

#define ASSAY_HPARAM(member) offsetof(struct assay_hparams, member)

/* Whether `key` is `value` as a float holds it, or a list of nothing else. */
bool assay_key_holds(const struct assay_key *key, double value);

/* Tests for `is_harmless`. */
bool assay_any_value(const struct assay_key *key, const struct assay_hparams *hparams);
bool assay_if_zero(const struct assay_key *key, const struct assay_hparams *hparams);

/* NULL if there is no such key. */
const struct assay_key *assay_find_model_key(const struct assay_keys *keys, const char *name);

/* For keys that the family reads, and whose form has therefore been checked. */
double assay_read_real(const struct assay_keys *keys, const char *name, double otherwise);
size_t assay_read_count(const struct assay_keys *keys, const char *name, size_t otherwise);

/* For a key that may be a list with a number for each layer. Past the list's end it gives 0. */
size_t assay_read_layer_count(const struct assay_keys *keys, const char *name, size_t layer,
                              size_t otherwise);
double assay_read_layer_real(const struct assay_keys *keys, const char *name, size_t layer,
                             double otherwise);

/* These have the types that llama.cpp demands. */
void assay_write_real(struct assay_keys *keys, const char *name, double value);
void assay_write_count(struct assay_keys *keys, const char *name, size_t value);

/* Writes one number if all layers have the same, and otherwise a list. */
void assay_write_layer_counts(struct assay_keys *keys, const char *name, const uint32_t *values,
                              size_t n_layers);

#endif
