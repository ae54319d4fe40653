#include "run/editing.h"

#include "base/digest.h"
#include "base/output.h"
#include "base/progress.h"
#include "eval/identity.h"
#include "eval/reports/cells.h"
#include "eval/results.h"
#include "gguf/reader.h"
#include "run/publication.h"
#include "run/upgrade.h"

static int read_state(struct assay_file_state *state, const char *path, struct assay_error *err)
{
    struct assay_source *source = assay_gguf_open_alone(path, err);
    if (!source)
        return -1;
    *state = (struct assay_file_state){.bytes = source->file_bytes};
    for (const struct assay_key *key = source->keys.items;
         key < source->keys.items + source->keys.count; key++)
        if (assay_key_enters_arithmetic(key->name) ||
            assay_starts_with(key->name, "tokenizer.ggml.")) {
            assay_fingerprint_add_text(&state->measured_keys, key->name);
            assay_fingerprint_add(&state->measured_keys, key->bytes.data, key->bytes.size);
        }
    assay_source_close(source);
    return assay_sha256(state->sha256, path, err);
}

int assay_folder_edit_begin(struct assay_folder_edit *edit, const char *path,
                            struct assay_error *err)
{
    const char *name = assay_base_name(path);
    char folder[PATH_MAX], claim[PATH_MAX];
    if (assay_path(folder, err, "%.*s", name > path ? (int)(name - path) : 1,
                   name > path ? path : ".") != 0 ||
        assay_path(claim, err, "%s/.assay/%s.claim", folder, name) != 0)
        return -1;
    if (!assay_exists(claim))
        return 0;
    edit->path = path;
    if (assay_folder_open(&edit->folder, folder, false, err) != 0 ||
        assay_folder_lock(&edit->folder, "folder", false, err) != 0)
        return -1;
    return read_state(&edit->before, path, err);
}

struct change {
    const char *name;
    const struct assay_file_state *before;
    struct assay_file_state after;
    bool spoils_figures;
};

/* Returns whether the file, as it was, is one of the `parts` of `object`. */
static bool update_parts(json_t *object, const struct change *change)
{
    json_t *part;
    size_t index;
    json_array_foreach (json_object_get(object, "parts"), index, part)
        if (strcmp(text_of(part, "name"), change->name) == 0 &&
            strcmp(text_of(part, "sha256"), change->before->sha256) == 0) {
            assay_result_set_text(part, "sha256", change->after.sha256);
            return true;
        }
    return false;
}

static void update_bytes(json_t *file, const struct change *change)
{
    assay_result_set_count(file, "bytes",
                           (uint64_t)json_integer_value(json_object_get(file, "bytes")) +
                               change->after.bytes - change->before->bytes);
}

/* A record of figures that no longer hold keeps the old sum, so that the next run measures again.
 */
static int update_record(const struct assay_folder *folder, const char *name,
                         const struct change *change, struct assay_error *err)
{
    json_t *record = assay_folder_recall(folder, name, NULL),
           *figures = json_object_get(record, "files"), *file;
    size_t index;
    int status = 0;
    if (!(figures && change->spoils_figures) && update_parts(record, change)) {
        if (json_object_get(record, "bytes")) /* a projector's */
            update_bytes(record, change);
        json_array_foreach (figures, index, file)
            update_bytes(file, change);
        status = assay_folder_remember(folder, name, NULL, record, err);
    }
    json_decref(record);
    return status;
}

static int update_records(const struct assay_folder *folder, const struct change *change,
                          struct assay_error *err)
{
    struct assay_buffer names = {0};
    int status = assay_folder_list(&names, folder, ".record", err);
    for (const char *name = NULL; status == 0 && assay_next_word(&name, &names);)
        status = update_record(folder, name, change, err);
    assay_buffer_free(&names);
    return status;
}

static bool update_files(json_t *files, const struct change *change)
{
    json_t *file;
    size_t index;
    bool any = false;
    json_array_foreach (files, index, file) {
        if (!update_parts(file, change))
            continue;
        any = true;
        if (json_object_get(file, "bytes"))
            update_bytes(file, change);
        if (change->spoils_figures)
            json_array_append_new(
                json_object_get(file, "caveats"),
                json_string("Keys that can change its results were edited after it was measured."));
    }
    return any;
}

/* Changes the file's line of SHA256SUMS in place. A folder of assay 0.1.0 has no record to make the
 * sums from, and the user may have added lines. */
static int patch_sums(const struct assay_folder *folder, const struct change *change,
                      struct assay_error *err)
{
    char path[PATH_MAX], old[PATH_MAX], new[PATH_MAX];
    struct assay_buffer text = {0}, patched = {0};
    if (assay_path(path, err, "%s/SHA256SUMS", folder->path) != 0 ||
        assay_path(old, err, "%s  %s", change->before->sha256, change->name) != 0 ||
        assay_path(new, err, "%s  %s", change->after.sha256, change->name) != 0)
        return -1;
    int status = 0;
    if (assay_read_file(&text, path, ASSAY_MAX_TYPED_BYTES, err) == 0 && text.size &&
        strstr(text.data, old)) {
        assay_append_replacing(&patched, (struct assay_string){text.data, text.size}, old, new);
        if (assay_folder_check(folder, "SHA256SUMS", err) == 0)
            status = assay_folder_write(folder, "SHA256SUMS", &patched, err);
        else
            status = assay_write_file(path, &patched, true, err);
    }
    assay_buffer_free(&text);
    assay_buffer_free(&patched);
    return status;
}

static int publish_again(const struct assay_folder *folder, const struct change *change,
                         struct assay_error *err)
{
    json_t *publication = assay_folder_recall(folder, ASSAY_PUBLICATION_RECORD, NULL);
    int status = 0;
    update_files(json_object_get(json_object_get(publication, "result"), "files"), change);
    json_t *projector = json_object_get(json_object_get(publication, "result"), "projector");
    const bool is_projector = update_parts(projector, change);
    if (is_projector)
        update_bytes(projector, change);
    if (is_projector || update_files(json_object_get(publication, "made"), change) ||
        update_parts(json_object_get(publication, "imatrix"), change))
        status = assay_folder_publish(folder, publication, NULL, err);
    json_decref(publication);
    return status;
}

int assay_folder_edit_end(struct assay_folder_edit *edit, struct assay_error *err)
{
    if (!edit->path)
        return 0;
    struct change change = {.name = assay_base_name(edit->path), .before = &edit->before};

    if (read_state(&change.after, edit->path, err) != 0)
        return -1;
    change.spoils_figures =
        strcmp(edit->before.measured_keys.text, change.after.measured_keys.text) != 0;
    if (change.spoils_figures)
        assay_note(
            "the figures of %s may no longer hold; the next run in its folder measures it again",
            change.name);
    if (update_records(&edit->folder, &change, err) != 0 ||
        patch_sums(&edit->folder, &change, err) != 0)
        return -1;
    return publish_again(&edit->folder, &change, err);
}

void assay_folder_edit_close(struct assay_folder_edit *edit)
{
    assay_folder_close(&edit->folder);
}
