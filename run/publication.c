#include "run/publication.h"

#include "base/output.h"
#include "base/progress.h"
#include "eval/reports/cells.h"
#include "eval/reports/publish.h"
#include "eval/results.h"
#include "gguf/reader.h"
#include "models/hf/caveats.h"
#include "run/card.h"

const char *const assay_report_names[] = {"report.json", "report.md",  "report.html",
                                          "report.csv",  "SHA256SUMS", NULL};

static void append_report(struct assay_buffer *out, const char *name, const json_t *result)
{
    if (assay_ends_with(name, ".json")) {
        assay_json_append(out, result);
        return;
    }
    json_t *results = json_pack("[O]", result);
    assay_append_report(out, name, results);
    json_decref(results);
}

int assay_folder_write_report(const struct assay_folder *folder, const char *name,
                              const json_t *result, struct assay_error *err)
{
    struct assay_buffer text = {0};
    append_report(&text, name, result);
    const int status = assay_folder_offer(folder, name, &text, err);
    assay_buffer_free(&text);
    return status;
}

static void append_sums(struct assay_buffer *out, const json_t *record)
{
    const json_t *part;
    size_t index;
    json_array_foreach (json_object_get(record, "parts"), index, part)
        assay_buffer_printf(out, "%s  %s\n", text_of(part, "sha256"), text_of(part, "name"));
}

static int write_sums(const struct assay_folder *folder, const json_t *publication,
                      struct assay_error *err)
{
    struct assay_buffer text = {0};
    const json_t *file;
    size_t index;
    json_array_foreach (json_object_get(publication, "made"), index, file)
        append_sums(&text, file);
    append_sums(&text, json_object_get(json_object_get(publication, "result"), "projector"));
    append_sums(&text, json_object_get(publication, "imatrix"));
    const int status = assay_folder_offer(folder, "SHA256SUMS", &text, err);
    assay_buffer_free(&text);
    return status;
}

/* Never replaces one of the model's files, since the folder may be the checkpoint's own. */
static int offer(const struct assay_folder *folder, const struct assay_source *model,
                 const char *name, const struct assay_buffer *content, struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/%s", folder->path, name) != 0)
        return -1;
    if (!model || assay_source_protect(model, path, err) == 0)
        return assay_folder_offer(folder, name, content, err);
    assay_note("%s is an input, and is left alone", path);
    return 0;
}

/* The first of a source's files is in a checkpoint's folder, or is a GGUF file itself. */
static int copy_licence(const struct assay_folder *folder, const struct assay_source *model,
                        const char *link, struct assay_error *err)
{
    const char *name = assay_base_name(link), *first = model->files.data;
    char from[PATH_MAX], to[PATH_MAX];
    struct assay_buffer text = {0};
    if (!assay_is_inner_path(link) || *name == '.' || assay_is_published_name(name) || !first)
        return 0;
    if (assay_path(from, err, "%.*s%s", (int)(assay_base_name(first) - first), first, link) != 0 ||
        assay_path(to, err, "%s/%s", folder->path, name) != 0)
        return -1;
    int status = 0;
    if (!assay_same_file(from, to) && !assay_is_stream(from) &&
        assay_read_file(&text, from, ASSAY_MAX_TYPED_BYTES, err) == 0)
        status = offer(folder, model, name, &text, err);
    assay_buffer_free(&text);
    return status;
}

/* Sets `*link` to an address, to a file of the folder, or to "". */
static int find_licence(const char **link, const struct assay_folder *folder,
                        const struct assay_source *model, const struct assay_keys *keys,
                        struct assay_error *err)
{
    char path[PATH_MAX];
    *link = assay_keys_text(keys, "general.license.link", "");
    if (!**link || assay_starts_with(*link, "https://") || assay_starts_with(*link, "http://"))
        return 0;
    if (model && copy_licence(folder, model, *link, err) != 0)
        return -1;
    *link = assay_base_name(*link);
    if (assay_path(path, err, "%s/%s", folder->path, *link) != 0 || !assay_exists(path) ||
        assay_is_folder(path)) {
        assay_note("the licence's file %s was not found, so the card has no link to it", *link);
        *link = "";
    }
    return 0;
}

static void set_facts(json_t *file, const struct assay_source *source)
{
    const struct assay_key *key = assay_keys_find(&source->keys, ASSAY_CAVEATS_KEY);
    json_t *caveats = json_array();
    assay_result_set_count(file, "bytes", source->file_bytes);
    assay_result_set_real(file, "bits_per_weight", assay_source_bits(source));
    json_object_del(file, "calibration");
    if (assay_keys_find(&source->keys, "quantize.imatrix.dataset"))
        assay_result_set_text(file, "calibration",
                              assay_keys_text(&source->keys, "quantize.imatrix.dataset", ""));
    for (size_t i = 0, cursor = 0; key && key->type == ASSAY_VALUE_STRING && i < key->count; i++)
        json_array_append_new(caveats, assay_json_string(assay_key_next_string(key, &cursor)));
    json_object_set_new(file, "conversion_caveats", caveats);
}

/* Adds the general keys of `other` that `keys` lacks. */
static void join_keys(struct assay_keys *keys, const struct assay_source *first,
                      const struct assay_source *other)
{
    static const char *const shared[] = {"general.license", "tokenizer.chat_template"};
    for (size_t i = 0; i < ASSAY_COUNT(shared); i++)
        if (strcmp(assay_keys_text(&first->keys, shared[i], ""),
                   assay_keys_text(&other->keys, shared[i], "")) != 0)
            assay_note("%s and %s differ in %s; assay edit --in-place makes them agree",
                       assay_base_name(first->name), assay_base_name(other->name), shared[i]);
    for (const struct assay_key *key = other->keys.items;
         key < other->keys.items + other->keys.count; key++)
        if (assay_starts_with(key->name, "general.") && !assay_keys_find(keys, key->name))
            assay_keys_set(keys, key);
}

/* Sets what each file says of itself; one that is gone keeps what it said last. Each of the general
 * `keys` is that of the first file that has it. */
static void read_files(struct assay_keys *keys, json_t *publication,
                       const struct assay_folder *folder)
{
    struct assay_source *first = NULL;
    json_t *file;
    size_t index;
    json_array_foreach (json_object_get(publication, "made"), index, file) {
        char path[PATH_MAX];
        struct assay_error ignored;
        struct assay_source *source =
            assay_folder_find_part(path, folder, file) ? assay_gguf_open(path, &ignored) : NULL;
        if (!source)
            continue;
        first = first ? first : source;
        set_facts(file, source);
        join_keys(keys, first, source);
        if (source != first)
            assay_source_close(source);
    }
    assay_source_close(first);
}

static int write_card(const struct assay_folder *folder, const json_t *publication,
                      const struct assay_keys *keys, const struct assay_source *model,
                      struct assay_error *err)
{
    struct assay_buffer card = {0}, modelfile = {0};
    const char *licence;
    if (assay_keys_check(keys, err) != 0 || find_licence(&licence, folder, model, keys, err) != 0)
        return -1;
    if (model && !*assay_keys_text(keys, "general.license", ""))
        assay_note(
            "%s states no licence; give it with --set general.license=NAME before you publish",
            text_of(json_object_get(publication, "result"), "title"));
    assay_append_card(&card, publication, keys, licence);
    assay_append_modelfile(&modelfile, publication, keys);
    int status = offer(folder, model, "README.md", &card, err);
    if (status == 0)
        status = offer(folder, model, "Modelfile", &modelfile, err);
    assay_buffer_free(&modelfile);
    assay_buffer_free(&card);
    return status;
}

int assay_folder_publish(const struct assay_folder *folder, json_t *publication,
                         const struct assay_source *model, struct assay_error *err)
{
    int status = -1;
    struct assay_keys keys = {0};
    read_files(&keys, publication, folder);
    if (assay_folder_remember(folder, ASSAY_PUBLICATION_RECORD, NULL, publication, err) != 0)
        goto done;
    const json_t *result = json_object_get(publication, "result");
    for (const char *const *name = assay_report_names; assay_starts_with(*name, "report."); name++)
        if (assay_folder_write_report(folder, *name, result, err) != 0)
            goto done;
    if (length_of(publication, "made") && (write_sums(folder, publication, err) != 0 ||
                                           write_card(folder, publication, &keys, model, err) != 0))
        goto done;
    status = 0;
done:
    assay_keys_free(&keys);
    return status;
}

bool assay_is_published_name(const char *name)
{
    static const char *const others[] = {"README.md", "Modelfile", "summary.json", "summary.md",
                                         NULL};
    return assay_listed(name, assay_report_names) || assay_listed(name, others) ||
           assay_ends_with(name, ".gguf") || assay_ends_with(name, ".recipe");
}
