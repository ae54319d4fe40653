/* Changes to a model's metadata. They are gathered first, and then applied to any number
 * of models. */
#ifndef ASSAY_GGUF_EDITS_H
#define ASSAY_GGUF_EDITS_H

#include "base/json.h"
#include "gguf/keys.h"

/* `edits` is a JSON object from key to new value, null removing the key. A value is a string, a
 * number, a flag, a list of one of those, or {"type": "u32", "value": ...}. Without a type, a key
 * that exists keeps its own, since llama.cpp converts none. A removal of a key that is absent gets
 * a note. */
int assay_edits_apply(struct assay_keys *keys, const json_t *edits, struct assay_error *err);

/* Adds KEY=VALUE or KEY=TYPE:VALUE to `edits`. */
int assay_edits_add(json_t *edits, const char *item, struct assay_error *err);

#endif
