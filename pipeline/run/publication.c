#include "pipeline/run/publication.h"

#include "base/output.h"
#include "base/progress.h"
#include "eval/reports/cells.h"
#include "eval/reports/publish.h"
#include "eval/results.h"
#include "gguf/reader.h"
#include "quantize/convert/caveats.h"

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
    append_sums(&text, json_object_get(publication, "imatrix"));
    const int status = assay_folder_offer(folder, "SHA256SUMS", &text, err);
    assay_buffer_free(&text);
    return status;
}

/* The folder may be the checkpoint's own. */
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
    static const char *const taken[] = {"README.md", "Modelfile", NULL};
    const char *name = assay_base_name(link), *first = model->files.data;
    char from[PATH_MAX], to[PATH_MAX];
    struct assay_buffer text = {0};
    if (!assay_is_inner_path(link) || *name == '.' || assay_listed(name, taken) ||
        assay_listed(name, assay_report_names) || !first)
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

static void add_facts(json_t *file, const struct assay_source *source)
{
    const struct assay_key *caveats = assay_keys_find(&source->keys, ASSAY_CAVEATS_KEY);
    assay_result_set_count(file, "bytes", source->file_bytes);
    assay_result_set_real(file, "bits_per_weight", assay_source_bits(source));
    if (assay_keys_find(&source->keys, "quantize.imatrix.dataset"))
        assay_result_set_text(file, "calibration",
                              assay_keys_text(&source->keys, "quantize.imatrix.dataset", ""));
    for (size_t i = 0, cursor = 0;
         caveats && caveats->type == ASSAY_VALUE_STRING && i < caveats->count; i++)
        json_array_append_new(json_object_get(file, "caveats"),
                              assay_json_string(assay_key_next_string(caveats, &cursor)));
}

/* Adds what each file says of itself, and returns the first that is still there. */
static struct assay_source *read_files(json_t *publication, const struct assay_folder *folder,
                                       struct assay_error *err)
{
    struct assay_source *first = NULL;
    json_t *file;
    size_t index;
    assay_fail(err, "%s has none of its files", folder->path);
    json_array_foreach (json_object_get(publication, "made"), index, file) {
        char path[PATH_MAX];
        struct assay_source *source =
            assay_folder_find_part(path, folder, file) ? assay_gguf_open(path, err) : NULL;
        if (source)
            add_facts(file, source);
        if (first)
            assay_source_close(source);
        else
            first = source;
    }
    return first;
}

static int write_card(const struct assay_folder *folder, const json_t *publication,
                      const struct assay_source *model, struct assay_error *err)
{
    int status = -1;
    struct assay_buffer card = {0}, modelfile = {0};
    json_t *described = json_deep_copy(publication);
    struct assay_source *first = read_files(described, folder, err);
    const char *licence;
    if (!first || find_licence(&licence, folder, model, &first->keys, err) != 0)
        goto done;
    if (model && !*assay_keys_text(&first->keys, "general.license", ""))
        assay_note(
            "%s states no licence; give it with --set general.license=NAME before you publish",
            text_of(json_object_get(publication, "result"), "title"));
    assay_append_card(&card, described, &first->keys, licence);
    assay_append_modelfile(&modelfile, described, &first->keys);
    if (offer(folder, model, "README.md", &card, err) == 0)
        status = offer(folder, model, "Modelfile", &modelfile, err);
done:
    assay_buffer_free(&modelfile);
    assay_buffer_free(&card);
    assay_source_close(first);
    json_decref(described);
    return status;
}

int assay_folder_publish(const struct assay_folder *folder, json_t *publication,
                         const struct assay_source *model, struct assay_error *err)
{
    if (assay_folder_remember(folder, ASSAY_PUBLICATION_RECORD, NULL, publication, err) != 0 ||
        write_sums(folder, publication, err) != 0)
        return -1;
    for (const char *const *name = assay_report_names; assay_starts_with(*name, "report."); name++)
        if (assay_folder_write_report(folder, *name, json_object_get(publication, "result"), err) !=
            0)
            return -1;
    return write_card(folder, publication, model, err);
}
