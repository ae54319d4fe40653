#include "models/hf/partial.h"

#include <fnmatch.h>
#include <string.h>

#include "base/progress.h"
#include "hub/hf_cache.h"
#include "models/hf/side_files.h"

static bool is_present(const struct assay_hf_snapshot *snapshot, const char *name)
{
    return assay_hf_snapshot_has(snapshot, name) == ASSAY_FILE_PRESENT;
}

/* Whether another file that is there is read in its place. */
static bool is_superseded(const struct assay_hf_snapshot *snapshot, const char *name)
{
    static const char *const pairs[][2] = {{"vocab.json", "tokenizer.json"},
                                           {"merges.txt", "tokenizer.json"},
                                           {"tekken.json", "tokenizer.json"},
                                           {"tiktoken.model", "tokenizer.json"},
                                           {"chat_template.json", "chat_template.jinja"},
                                           {"model.safetensors.index.json", "model.safetensors"}};
    for (size_t i = 0; i < ASSAY_COUNT(pairs); i++)
        if (strcmp(name, pairs[i][0]) == 0 && is_present(snapshot, pairs[i][1]))
            return true;
    return false;
}

/* The first file that is known to be missing, or NULL. Transformers never fetches the card, which
 * does not change the model. */
static const char *find_missing(const struct assay_hf_snapshot *snapshot)
{
    for (const char *const *name = assay_checkpoint_files; *name; name++)
        if (assay_hf_snapshot_has(snapshot, *name) == ASSAY_FILE_MISSING &&
            strcmp(*name, "README.md") != 0 && !is_superseded(snapshot, *name))
            return *name;
    const char *name;
    json_t *file;
    json_object_foreach (snapshot->listing, name, file)
        if ((strcmp(name, "model.safetensors") == 0 ||
             fnmatch(ASSAY_TEMPLATES_FOLDER "/*.jinja", name, FNM_PATHNAME) == 0) &&
            !is_present(snapshot, name))
            return name;
    return NULL;
}

static bool has_template_in_settings(const struct assay_hf_snapshot *snapshot)
{
    json_t *settings;
    struct assay_error ignored; /* conversion will refuse it */
    assay_json_load(&settings, snapshot->folder, "tokenizer_config.json", false, &ignored);
    const bool found = assay_json_member(settings, "chat_template") != NULL;
    json_decref(settings);
    return found;
}

/* A file that may be missing, and without which prompts would be wrong; or NULL. */
static const char *find_doubtful(const struct assay_hf_snapshot *snapshot)
{
    if (assay_hf_snapshot_has(snapshot, "tokenizer_config.json") == ASSAY_FILE_UNKNOWN)
        return "tokenizer_config.json";
    if (assay_hf_snapshot_has(snapshot, "chat_template.jinja") == ASSAY_FILE_UNKNOWN &&
        !is_present(snapshot, "chat_template.json") && !has_template_in_settings(snapshot))
        return "chat_template.jinja";
    return NULL;
}

static void note_lesser_gaps(const struct assay_hf_snapshot *snapshot)
{
    static const char *const losses[][2] = {
        {"README.md", "the licence and tags"},
        {"generation_config.json", "the defaults for sampling and further end tokens"}};
    for (size_t i = 0; i < ASSAY_COUNT(losses); i++) {
        const enum assay_file_state state = assay_hf_snapshot_has(snapshot, losses[i][0]);
        if (state == ASSAY_FILE_MISSING || state == ASSAY_FILE_UNKNOWN)
            assay_note("the snapshot in Hugging Face's cache has no %s, which would give %s",
                       losses[i][0], losses[i][1]);
    }
}

int assay_refuse_partial_snapshot(const char *folder, bool refuse_doubt, struct assay_error *err)
{
    struct assay_hf_snapshot snapshot;
    if (!assay_hf_snapshot_open(&snapshot, folder))
        return 0;
    const char *missing = find_missing(&snapshot), *doubtful = find_doubtful(&snapshot);
    int status = 0;
    if (missing)
        status = assay_fail(err,
                            "the snapshot in Hugging Face's cache is partial: it lacks %s, which "
                            "hf download fetches",
                            missing);
    else if (doubtful && refuse_doubt)
        status = assay_fail(err,
                            "the snapshot in Hugging Face's cache may be partial: it has no %s, so "
                            "no chat template. Complete it with hf download, or give its folder to "
                            "take it as it is",
                            doubtful);
    else if (doubtful)
        assay_note("the snapshot in Hugging Face's cache may be partial: it has no %s, so no chat "
                   "template",
                   doubtful);
    if (status == 0)
        note_lesser_gaps(&snapshot);
    assay_hf_snapshot_close(&snapshot);
    return status;
}
