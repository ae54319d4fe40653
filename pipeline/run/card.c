/* What a folder needs to be published. Nothing here names a local path. */
#include "base/output.h"
#include "base/progress.h"
#include "eval/reports/candidates.h"
#include "eval/reports/cells.h"
#include "pipeline/run/running.h"

static const char hub[] = "https://huggingface.co/";

/* A string in JSON is one in YAML too. */
static void add_yaml(struct assay_buffer *out, const char *lead, struct assay_string text)
{
    json_t *string = text.size ? assay_json_string(text) : NULL;
    char *quoted = string ? json_dumps(string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII) : NULL;
    if (quoted)
        assay_buffer_printf(out, "%s %s\n", lead, quoted);
    free(quoted);
    json_decref(string);
}

/* OWNER/NAME, or "". */
static const char *repo_of(const struct assay_keys *keys)
{
    const char *address = assay_keys_text(keys, "general.source.repo_url", "");
    return assay_starts_with(address, hub) ? address + strlen(hub) : "";
}

static void add_front_matter(struct assay_buffer *out, const struct assay_keys *keys,
                             bool calibrated)
{
    static const char *const texts[][2] = {{"license:", "general.license"},
                                           {"license_name:", "general.license.name"},
                                           {"license_link:", "general.license.link"}};
    const struct assay_key *languages = assay_keys_find(keys, "general.languages");
    assay_buffer_puts(out, "---\n");
    for (size_t i = 0; i < ASSAY_COUNT(texts); i++)
        add_yaml(out, texts[i][0], assay_string_of(assay_keys_text(keys, texts[i][1], "")));
    add_yaml(out, "base_model:", assay_string_of(repo_of(keys)));
    assay_buffer_puts(out, *repo_of(keys) ? "base_model_relation: quantized\n" : "");
    for (size_t i = 0, cursor = 0;
         languages && languages->type == ASSAY_VALUE_STRING && i < languages->count; i++) {
        assay_buffer_puts(out, i ? "" : "language:\n");
        add_yaml(out, "-", assay_key_next_string(languages, &cursor));
    }
    assay_buffer_printf(out, "pipeline_tag: text-generation\ntags:\n- gguf\n%s---\n",
                        calibrated ? "- imatrix\n" : "");
}

static void types_cell(struct assay_document *document, const json_t *file)
{
    struct assay_buffer list = {0};
    const char *name;
    json_t *share;
    json_object_foreach (json_object_get(file, "types"), name, share)
        if (json_number_value(share) >= 0.005)
            assay_buffer_printf(&list, "%s%s %.0f%%", list.size ? ", " : "", name,
                                100 * json_number_value(share));
    assay_cell(document, "%s", list.size ? list.data : "");
    assay_buffer_free(&list);
}

static void add_files(struct assay_document *document, const json_t *files, size_t caches)
{
    assay_table_begin(document, "lrrl", "file|size|bits per weight|types, by share of the weights");
    for (size_t i = 0; i < json_array_size(files); i += caches) {
        const json_t *file = json_array_get(files, i);
        char size[32];
        assay_cell(document, "%s", text_of(file, "name"));
        assay_cell(document, "%s", assay_format_bytes(size, assay_json_real(file, "bytes")));
        number_cell(document, "%.2f", file, "bits_per_weight");
        types_cell(document, file);
    }
    assay_table_end(document);
}

static void add_method(struct assay_document *document, const struct assay_running *run,
                       const json_t *result)
{
    const json_t *settings = json_object_get(result, "settings");
    const struct assay_order *order = &run->batch.order;
    assay_paragraph(document,
                    "Measured on %.0f chunks of %.0f tokens from %s, where the original has a "
                    "perplexity of %.4f. "
                    "KLD is the divergence from the original, in nats; lower is better. Same top "
                    "is how often both put the same token first.",
                    assay_json_real(settings, "chunks"), assay_json_real(settings, "ctx"),
                    assay_base_name(text_of(settings, "text")),
                    assay_json_real(json_object_get(result, "base"), "ppl"));
    assay_heading(document, 2, "How they were made");
    assay_paragraph(document,
                    "By assay %s, at the %s effort%s%s. Each file's recipe is beside it%s, and "
                    "SHA256SUMS has the sums.",
                    text_of(json_object_get(result, "build"), "version"),
                    assay_effort_names[order->wishes.effort],
                    order->calibration_text ? ", calibrated on " : "",
                    !order->calibration_text ? ""
                    : strcmp(order->calibration_text, ASSAY_OWN_TEXT) == 0
                        ? "text that the model wrote"
                        : assay_base_name(order->calibration_text),
                    run->imatrix ? ", as is the importance matrix" : "");
}

static void write_card(struct assay_document *card, const struct assay_running *run,
                       const struct assay_keys *keys, const json_t *result)
{
    const json_t *files = candidates_of(result);
    add_front_matter(&card->text, keys, run->imatrix != NULL);
    assay_heading(card, 1, "%s in GGUF", text_of(result, "title"));
    assay_paragraph(card, "Quantizations of %s, for llama.cpp and the programs built on it.",
                    *repo_of(keys) ? repo_of(keys) : text_of(result, "title"));
    add_files(card, files, run->job->cache_count);
    assay_heading(card, 2, "What each file lost");
    assay_tabulate_candidates(card, files);
    add_method(card, run, result);
    assay_heading(card, 2, "Running one");
    assay_buffer_printf(&card->text,
                        "\n```sh\nllama-cli -m %s\nollama create NAME -f Modelfile\n```\n",
                        text_of(json_array_get(files, 0), "name"));
}

/* Ollama takes the chat template from the file. */
static void write_modelfile(struct assay_buffer *out, const struct assay_keys *keys,
                            const json_t *files, size_t caches)
{
    static const char *const numbers[][2] = {{"temperature", "general.sampling.temp"},
                                             {"top_k", "general.sampling.top_k"},
                                             {"top_p", "general.sampling.top_p"},
                                             {"min_p", "general.sampling.min_p"},
                                             {"repeat_penalty", "general.sampling.penalty_repeat"}};
    for (size_t i = 0; i < json_array_size(files); i += caches) {
        const json_t *file = json_array_get(files, i);
        if (length_of(file, "parts") > 2)
            assay_buffer_puts(
                out, "# The next is the first of several parts; assay merge joins them.\n");
        assay_buffer_printf(out, "%sFROM ./%s\n", i ? "# " : "", text_of(file, "name"));
    }
    for (size_t i = 0; i < ASSAY_COUNT(numbers); i++)
        if (isfinite(assay_keys_number(keys, numbers[i][1], NAN)))
            assay_buffer_printf(out, "PARAMETER %s %g\n", numbers[i][0],
                                assay_keys_number(keys, numbers[i][1], 0));
}

static int write_sums(const struct assay_running *run, struct assay_error *err)
{
    struct assay_buffer text = {0};
    const json_t *part;
    size_t index;
    char path[PATH_MAX];
    for (size_t i = 0; i <= run->job->file_count; i++)
        json_array_foreach (
            json_object_get(i < run->job->file_count ? run->items[i].made : run->imatrix, "parts"),
            index, part)
            assay_buffer_printf(&text, "%s  %s\n", text_of(part, "sha256"), text_of(part, "name"));
    int status = -1;
    if (assay_folder_claim(&run->folder, "SHA256SUMS", err) == 0 &&
        assay_path(path, err, "%s/SHA256SUMS", run->folder.path) == 0)
        status = assay_write_file(path, &text, true, err);
    assay_buffer_free(&text);
    return status;
}

/* The folder may be the checkpoint's own. */
static int offer(const struct assay_running *run, const char *name,
                 const struct assay_buffer *content, struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_path(path, err, "%s/%s", run->folder.path, name) != 0)
        return -1;
    if (assay_source_protect(run->job->model->source, path, err) == 0)
        return assay_folder_offer(&run->folder, name, content, err);
    assay_note("%s is an input, and is left alone", path);
    return 0;
}

int assay_run_publish(const struct assay_running *run, const json_t *result,
                      struct assay_error *err)
{
    const struct assay_keys *keys = &run->batch.products->content->keys;
    struct assay_document card = {.medium = ASSAY_MARKDOWN};
    struct assay_buffer modelfile = {0};
    if (!*assay_keys_text(keys, "general.license", ""))
        assay_note(
            "%s states no licence; give it with --set general.license=NAME before you publish",
            text_of(result, "title"));
    write_card(&card, run, keys, result);
    write_modelfile(&modelfile, keys, candidates_of(result), run->job->cache_count);
    int status = -1;
    if (write_sums(run, err) == 0 && offer(run, "README.md", &card.text, err) == 0)
        status = offer(run, "Modelfile", &modelfile, err);
    assay_buffer_free(&modelfile);
    assay_document_free(&card);
    return status;
}
