/* config.json. A setting that changes the arithmetic in a way GGUF cannot hold is refused by name.
 */
#ifndef ASSAY_QUANTIZE_CONVERT_CONFIG_H
#define ASSAY_QUANTIZE_CONVERT_CONFIG_H

#include "base/json.h"
#include "engine/shape.h"

struct assay_config {
    const struct assay_dialect *dialect;
    struct assay_shape shape;
    bool tied;           /* the embedding is the head too */
    size_t spare_layers; /* that may follow the last, and are left out */
    size_t tile[2];      /* of an FP8 matrix, the rows and columns that share a scale */
    /* What each pair's frequency is divided by, which GGUF holds as a tensor. */
    bool has_rope_divisors;
    float rope_divisors[ASSAY_MAX_HEAD / 2];
};

/* Reads and checks `folder`/config.json. */
int assay_config_read(struct assay_config *config, const char *folder, struct assay_error *err);

/* For the dialects. An absent or null member gives `otherwise`; one of the wrong kind gives 0 or
 * NaN, which the shape's check refuses. Flags count as numbers. */
size_t assay_config_count(const json_t *json, const char *name, size_t otherwise);
double assay_config_real(const json_t *json, const char *name, double otherwise);

/* Fails, quoting the setting. */
int assay_config_refuse(const json_t *json, const char *name, struct assay_error *err);

/* The same, unless it is absent or has the value `only`. */
int assay_config_expect(const json_t *json, const char *name, double only, struct assay_error *err);

/* Refuses any but the family's. */
int assay_config_activation(const struct assay_config *config, const json_t *json,
                            struct assay_error *err);

/* `kinds` is the setting layer_types. */
bool assay_is_full_layer(const json_t *kinds, size_t layer);

/* Takes the shape's period from that setting if it is there, and refuses a list without one. */
int assay_config_period(struct assay_config *config, const json_t *json, struct assay_error *err);

/* The object that has the kind of RoPE, in either spelling; or NULL. */
json_t *assay_config_rope_settings(const json_t *json);

/* Reads either spelling of the RoPE settings. The head size and context must be known. */
int assay_config_rope(struct assay_config *config, const json_t *json, struct assay_error *err);

#endif
