/* Telling a local path, which must not be published, from an address on the hub or the web. */
#ifndef ASSAY_MODELS_HF_LOCAL_PATHS_H
#define ASSAY_MODELS_HF_LOCAL_PATHS_H

#include "gguf/keys.h"

/* Whether a word of `text` can only be a path: it starts at a root, a home or a dot. */
bool assay_holds_path(const char *text);

/* Whether a key that should be an address has a path, as converters write one for a local base
 * model. */
bool assay_is_local_address(const struct assay_keys *keys, const char *name);

/* HTTP or HTTPS, with no user or password. */
bool assay_is_public_address(const char *text);

/* OWNER/NAME, as the hub allows it. A relative path can have this form too. */
bool assay_is_repo_name(const char *text);

/* For such a name: whether it starts with a usual folder or ends as a saved model does. */
bool assay_looks_like_trainers_path(const char *name);

/* Whether the relative `path` exists in the working folder, in `folder`, or in one above that. */
bool assay_is_near(const char *path, const char *folder);

#endif
