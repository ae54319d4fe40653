/* The cache of Hugging Face's own tools, as huggingface_hub lays it out. It is only ever read. */
#ifndef ASSAY_HUB_HF_CACHE_H
#define ASSAY_HUB_HF_CACHE_H

#include "base/file.h"
#include "base/json.h"

/* `name` in HF_HOME or its default. False if there can be none. */
bool assay_hf_home_path(char out[PATH_MAX], const char *name);

/* `kind`/`name` in their folder for `repo`, which is OWNER/NAME. False if it is not there. */
bool assay_hf_cache_find(char out[PATH_MAX], const char *repo, const char *kind, const char *name);

/* Their tools fetch only the files that they need, so a snapshot may be any part of a commit. */
struct assay_hf_snapshot {
    char folder[PATH_MAX];
    char absences[PATH_MAX]; /* the folder that names what they asked for in vain */
    json_t *listing;         /* the commit's files by name, if they kept that */
};

enum assay_file_state {
    ASSAY_FILE_PRESENT,
    ASSAY_FILE_ABSENT,  /* from the commit too */
    ASSAY_FILE_MISSING, /* though the commit has it */
    ASSAY_FILE_UNKNOWN, /* it is not in the snapshot, and nothing says why */
};

/* False if `folder` is not one of their snapshots. */
bool assay_hf_snapshot_open(struct assay_hf_snapshot *snapshot, const char *folder);
enum assay_file_state assay_hf_snapshot_has(const struct assay_hf_snapshot *snapshot,
                                            const char *name);
void assay_hf_snapshot_close(struct assay_hf_snapshot *snapshot);

#endif
