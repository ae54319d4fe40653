#include "run/card.h"

#include "eval/reports/candidates.h"
#include "eval/reports/cells.h"
#include "models/hf/local_paths.h"
#include "quantize/params.h"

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
    return assay_starts_with(address, hub) && assay_is_repo_name(address + strlen(hub))
               ? address + strlen(hub)
               : "";
}

/* The key joins several with commas. */
static void add_licences(struct assay_buffer *out, const char *names)
{
    if (!strchr(names, ',')) {
        add_yaml(out, "license:", assay_string_of(names));
        return;
    }
    assay_buffer_puts(out, "license:\n");
    for (size_t size; *(names += strspn(names, ", ")); names += size) {
        size = strcspn(names, ",");
        add_yaml(out, "-", (struct assay_string){names, size});
    }
}

static void add_front_matter(struct assay_buffer *out, const struct assay_keys *keys,
                             const char *licence, bool calibrated, bool has_projector)
{
    const struct assay_key *languages = assay_keys_find(keys, "general.languages");
    assay_buffer_puts(out, "---\n");
    add_licences(out, assay_keys_text(keys, "general.license", ""));
    add_yaml(out,
             "license_name:", assay_string_of(assay_keys_text(keys, "general.license.name", "")));
    add_yaml(out, "license_link:", assay_string_of(licence));
    add_yaml(out, "base_model:", assay_string_of(repo_of(keys)));
    assay_buffer_puts(out, *repo_of(keys) ? "base_model_relation: quantized\n" : "");
    for (size_t i = 0, cursor = 0;
         languages && languages->type == ASSAY_VALUE_STRING && i < languages->count; i++) {
        assay_buffer_puts(out, i ? "" : "language:\n");
        add_yaml(out, "-", assay_key_next_string(languages, &cursor));
    }
    assay_buffer_printf(out, "pipeline_tag: %s\ntags:\n- gguf\n%s---\n",
                        has_projector ? "image-text-to-text" : "text-generation",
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

static const char *calibration_of(const json_t *file)
{
    const char *text = assay_json_text(file, "calibration", "none");
    if (strcmp(text, ASSAY_OWN_TEXT) == 0)
        return "text that the model wrote";
    return *text ? text : "an imatrix";
}

static void add_files(struct assay_document *document, const json_t *made)
{
    const json_t *file;
    size_t index;
    assay_table_begin(
        document, "lrrlll",
        "file|size|bits per weight|types, by share of the weights|effort|calibration");
    json_array_foreach (made, index, file) {
        char size[32];
        assay_cell(document, "%s", text_of(file, "name"));
        assay_cell(document, "%s", assay_format_bytes(size, assay_json_real(file, "bytes")));
        number_cell(document, "%.2f", file, "bits_per_weight");
        types_cell(document, file);
        assay_cell(document, "%s", text_of(file, "effort"));
        assay_cell(document, "%s", calibration_of(file));
    }
    assay_table_end(document);
}

static void add_projector(struct assay_document *document, const json_t *projector,
                          const char *model)
{
    const char *name = assay_json_text(projector, "name", NULL);
    char size[32];
    if (!projector)
        return;
    assay_heading(document, 2, "The projector");
    if (!name) {
        assay_paragraph(document,
                        "The original is multimodal, but these files take text alone, since no "
                        "projector was written: %s",
                        text_of(projector, "error"));
        return;
    }
    assay_paragraph(document,
                    "%s (%s, %s) lets any of these files take %s. It is converted from the "
                    "original, and has not been measured.",
                    name, text_of(projector, "type"),
                    assay_format_bytes(size, assay_json_real(projector, "bytes")),
                    assay_json_flag(projector, "has_audio", false) ? "images and sound" : "images");
    assay_buffer_printf(&document->text,
                        "\n```sh\nllama-server -m %s --mmproj %s\n"
                        "llama-mtmd-cli -m %s --mmproj %s --image FILE -p PROMPT\n```\n",
                        model, name, model, name);
}

static void list_under(json_t *files_by_caveat, const json_t *caveats, json_t *name)
{
    const json_t *caveat;
    size_t index;
    json_array_foreach (caveats, index, caveat) {
        const char *sentence = json_is_string(caveat) ? json_string_value(caveat) : "";
        if (!json_object_get(files_by_caveat, sentence))
            json_object_set_new(files_by_caveat, sentence, json_array());
        json_t *names = json_object_get(files_by_caveat, sentence);
        if (!json_equal(json_array_get(names, json_array_size(names) - 1), name))
            json_array_append(names, name);
    }
}

/* Each caveat stands once, after the files that it is true of. */
static void add_caveats(struct assay_document *document, const json_t *made)
{
    json_t *files_by_caveat = json_object(), *names;
    const json_t *file, *name;
    const char *sentence;
    size_t index, at;
    json_array_foreach (made, index, file) {
        list_under(files_by_caveat, json_object_get(file, "caveats"),
                   json_object_get(file, "name"));
        list_under(files_by_caveat, json_object_get(file, "conversion_caveats"),
                   json_object_get(file, "name"));
    }
    if (json_object_size(files_by_caveat))
        assay_heading(document, 2, "Before you use them");
    json_object_foreach (files_by_caveat, sentence, names) {
        struct assay_buffer subject = {0};
        if (json_array_size(names) == json_array_size(made))
            assay_buffer_puts(&subject, "Every file");
        else
            json_array_foreach (names, at, name)
                assay_buffer_printf(&subject, "%s%s", at ? ", " : "", assay_json_bytes(name).data);
        assay_paragraph(document, "%s: %s", subject.size ? subject.data : "", sentence);
        assay_buffer_free(&subject);
    }
    json_decref(files_by_caveat);
}

static void add_figures(struct assay_document *document, const json_t *result)
{
    const json_t *settings = json_object_get(result, "settings");
    assay_heading(document, 2, "What each file lost");
    assay_tabulate_candidates(document, candidates_of(result));
    assay_paragraph(document,
                    "Measured on %.0f chunks of %.0f tokens from %s, where the original has a "
                    "perplexity of %.4f. "
                    "KLD is the divergence from the original, in nats; lower is better. Same top "
                    "is how often both put the same token first.",
                    assay_json_real(settings, "chunks"), assay_json_real(settings, "ctx"),
                    text_of(settings, "text"),
                    assay_json_real(json_object_get(result, "base"), "ppl"));
    const double agreement = assay_mtp_agreement(json_object_get(result, "base"));
    if (isfinite(agreement))
        assay_paragraph(document,
                        "The files have an MTP layer, for speculative decoding. MTP agreement is "
                        "how often its draft is that same file's own top token; in the original it "
                        "is %.1f%%.",
                        100 * agreement);
}

static bool is_any_calibrated(const json_t *made)
{
    for (size_t i = 0; i < json_array_size(made); i++)
        if (json_object_get(json_array_get(made, i), "calibration"))
            return true;
    return false;
}

void assay_append_card(struct assay_buffer *out, const json_t *publication,
                       const struct assay_keys *keys, const char *licence)
{
    const json_t *result = json_object_get(publication, "result"),
                 *made = json_object_get(publication, "made"),
                 *projector = json_object_get(result, "projector");
    struct assay_document card = {.medium = ASSAY_MARKDOWN, .text = *out};
    add_front_matter(&card.text, keys, licence, is_any_calibrated(made),
                     json_object_get(projector, "name") != NULL);
    assay_heading(&card, 1, "%s in GGUF", text_of(result, "title"));
    assay_paragraph(&card, "Quantizations of %s, for llama.cpp and the programs built on it.",
                    *repo_of(keys) ? repo_of(keys) : text_of(result, "title"));
    add_files(&card, made);
    add_projector(&card, projector, text_of(json_array_get(made, 0), "name"));
    add_caveats(&card, made);
    if (length_of(result, "files"))
        add_figures(&card, result);
    assay_heading(&card, 2, "How they were made");
    assay_paragraph(
        &card, "By assay %s. Each file's recipe is beside it%s, and SHA256SUMS has the sums.",
        text_of(json_object_get(result, "build"), "version"),
        assay_json_member(publication, "imatrix") ? ", as is the latest importance matrix" : "");
    assay_heading(&card, 2, "Running one");
    assay_buffer_printf(&card.text,
                        "\n```sh\nllama-cli -m %s\nollama create NAME -f Modelfile\n```\n",
                        text_of(json_array_get(made, 0), "name"));
    *out = card.text;
    card.text = (struct assay_buffer){0};
    assay_document_free(&card);
}

/* Ollama takes the chat template from the file. */
void assay_append_modelfile(struct assay_buffer *out, const json_t *publication,
                            const struct assay_keys *keys)
{
    static const char *const numbers[][2] = {{"temperature", "general.sampling.temp"},
                                             {"top_k", "general.sampling.top_k"},
                                             {"top_p", "general.sampling.top_p"},
                                             {"min_p", "general.sampling.min_p"},
                                             {"repeat_penalty", "general.sampling.penalty_repeat"}};
    const json_t *files = json_object_get(publication, "made");
    for (size_t i = 0; i < json_array_size(files); i++) {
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
