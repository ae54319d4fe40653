#include "tests/fuzz/targets.h"
#include "base/frames_writer.h"

#include <omp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "datasets/decode.h"
#include "datasets/documents.h"
#include "datasets/questions.h"
#include "engine/tokenizer/tokenizer.h"
#include "eval/check/llama_cpp/llama_settings.h"
#include "eval/check/llama_cpp/saved_graph.h"
#include "eval/fit/search.h"
#include "eval/reports/csv.h"
#include "eval/reports/publish.h"
#include "eval/results.h"
#include "eval/saved/run_reader.h"
#include "eval/shards/merge.h"
#include "gguf/reader.h"
#include "hub/inventory.h"
#include "hub/listing.h"
#include "kernels/cpu/cpu.h"
#include "models/hf/card.h"
#include "models/hf/config_reader.h"
#include "models/hf/lora/gguf_adapter.h"
#include "models/hf/mmproj/projector.h"
#include "models/hf/pooling.h"
#include "models/hf/sampling.h"
#include "models/hf/side_files.h"
#include "models/hf/tensors.h"
#include "models/hf/tokenizer/tokenizer.h"
#include "quantize/imatrix/file.h"
#include "quantize/job.h"
#include "run/card/merging.h"
#include "run/plan_file.h"

/* Stands between the files, or the frames, of one input. */
static const char divider[] = "\n--next--\n";

static const char *const tokenizer_files[] = {"tokenizer.json",
                                              "tokenizer.model",
                                              "tokenizer_config.json",
                                              "vocab.json",
                                              "merges.txt",
                                              "added_tokens.json",
                                              "special_tokens_map.json",
                                              "chat_template.jinja",
                                              "generation_config.json",
                                              "config.json",
                                              "tekken.json",
                                              "chat_template.json",
                                              "tiktoken.model",
                                              NULL};
static const char *const checkpoint_files[] = {
    "config.json", "model.safetensors", "model.safetensors.index.json", "shard", "README.md", NULL};
static const char *const projector_files[] = {"config.json",
                                              "model.safetensors",
                                              "preprocessor_config.json",
                                              "processor_config.json",
                                              "tokenizer_config.json",
                                              "tokenizer.json",
                                              "model.safetensors.index.json",
                                              "README.md",
                                              NULL};
static const char *const card_files[] = {"README.md", "generation_config.json", "modules.json",
                                         "hf_quant_config.json", NULL};

static struct assay_error error;
static struct assay_backend *cpu;
static char folder[PATH_MAX];

static const char *save(const char *name, struct assay_string bytes)
{
    FILE *file = fopen(name, "wb");
    if (!file || fwrite(bytes.data, 1, bytes.size, file) != bytes.size || fclose(file) != 0)
        abort();
    return name;
}

static struct assay_string next_piece(struct assay_string *rest)
{
    const char *end = memmem(rest->data, rest->size, divider, strlen(divider));
    const struct assay_string piece = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    const size_t taken = piece.size + (end ? strlen(divider) : 0);
    *rest = (struct assay_string){rest->data + taken, rest->size - taken};
    return piece;
}

/* The pieces go to the names in turn, and an empty one leaves its file out. */
static void save_all(const char *const *names, struct assay_string input)
{
    for (; *names; names++) {
        const struct assay_string piece = next_piece(&input);
        if (piece.size)
            save(*names, piece);
        else
            unlink(*names);
    }
}

static bool tokenize(const struct assay_keys *keys)
{
    struct assay_tokenizer *tokenizer = assay_tokenizer_open(keys, true, &error);
    struct assay_buffer ids = {0}, text = {0};
    struct assay_lexicon lexicon = {0};
    const bool works =
        tokenizer &&
        assay_tokenize(&ids, tokenizer, assay_string_of(" The <s>r\xc3\xa9ver's\n\n12 <|end|>"),
                       &error) == 0;
    for (size_t i = 0; works && i < ids.size / sizeof(int32_t); i++)
        assay_token_bytes(&text, tokenizer, ((const int32_t *)ids.data)[i]);
    assay_lexicon_make(&lexicon, keys, &error);
    assay_buffer_free(&lexicon.bytes);
    assay_buffer_free(&text);
    assay_buffer_free(&ids);
    assay_tokenizer_close(tokenizer);
    return works;
}

static void read_last_rows(const struct assay_source *source)
{
    for (size_t i = 0; i < source->tensor_count; i++) {
        const struct assay_tensor *t = &source->tensors[i];
        float *row = assay_alloc(t->cols, sizeof *row, &error);
        if (row && t->type->decode)
            assay_source_floats(source, t, row, t->rows - 1, 1, &error);
        free(row);
    }
}

static void plan_file(const struct assay_source *source, const struct assay_recipe *recipe)
{
    struct assay_quantize_job quantize_job = {0};
    assay_quantize_plan(
        &quantize_job, source,
        &(struct assay_quantize_request){.params.allow_requantize = true, .dry_run = true}, recipe,
        1, &error);
    assay_quantize_job_free(&quantize_job);
}

/* Takes the entry's chunks through its scoring, and makes its report. */
static bool measure(struct assay_entry entry, const struct assay_chunks *chunks,
                    const struct assay_lexicon *lexicon)
{
    const bool works = assay_measure(&entry, 1, chunks, cpu, &error) == 0;
    json_decref(works ? assay_entry_json(&entry, chunks, lexicon) : NULL);
    assay_entry_free(&entry);
    return works;
}

static bool run_model(const struct assay_source *source)
{
    struct assay_model *model = assay_model_open(source, &error);
    const struct assay_chunks chunks = assay_chunks_of((int32_t[4]){0}, 1, 4, -1);
    const struct assay_kv kv = {.keys = &assay_types[ASSAY_F16], .values = &assay_types[ASSAY_F16]};
    const bool works =
        model && measure((struct assay_entry){.model = model, .kv = kv, .wants_drafts = true},
                         &chunks, NULL);
    free(model);
    return works;
}

static void fit(const struct assay_source *source)
{
    const struct assay_type *type = &assay_types[ASSAY_Q8_0];
    struct assay_outline *outline = assay_outline_open(source, &error);
    struct assay_serving serving = {.context = 4096, .kv = {.keys = type, .values = type}};
    if (outline && assay_longest_context(outline, serving.kv, 1 << 30) > outline->n_ctx_train)
        abort();
    if (outline)
        assay_offload_to_fit(&serving, outline, 1 << 30);
    free(outline);
}

static bool gguf(struct assay_string input)
{
    struct assay_source *source = assay_gguf_open(save("input", input), &error);
    if (!source)
        return false;
    if (assay_gguf_header_continues(input))
        abort();
    fit(source);
    read_last_rows(source);
    plan_file(source, &(struct assay_recipe){.mix = assay_mix_by_name("Q4_K_M", &error)});
    const bool tokenizes = tokenize(&source->keys), runs = run_model(source);
    assay_source_close(source);
    return tokenizes && runs;
}

static bool projector(struct assay_string input)
{
    save_all(projector_files, input);
    struct assay_source *source =
        assay_projector_open(".", &assay_types[ASSAY_Q8_0], false, &error);
    if (!source)
        return false;
    read_last_rows(source);
    assay_source_close(source);
    return true;
}

static bool safetensors(struct assay_string input)
{
    struct assay_config config;
    save_all(checkpoint_files, input);
    struct assay_source *source =
        assay_config_read(&config, ".", &error) == 0
            ? assay_convert_tensors("input", ".", NULL, NULL, &config, &error)
            : NULL;
    if (!source)
        return false;
    assay_convert_card(&source->keys, ".", NULL, &error);
    assay_hparams_write(&source->keys, &config.hparams);
    static const struct assay_string tokens[] = {{"a", 1}, {"b", 1}, {"c", 1}, {"d", 1},
                                                 {"e", 1}, {"f", 1}, {"g", 1}, {"h", 1}};
    assay_keys_set_strings(&source->keys, "tokenizer.ggml.tokens", tokens, ASSAY_COUNT(tokens));
    read_last_rows(source);
    const bool runs = assay_source_seal(source, &error) == 0 && run_model(source);
    assay_source_close(source);
    return runs;
}

/* The adapter is both converted and merged. */
static bool adapter(struct assay_string input)
{
    static const char *const names[] = {"adapter_config.json", "adapter_model.safetensors",
                                        "config.json", "model.safetensors", NULL};
    struct assay_config config;
    struct assay_source *sources[2] = {NULL};
    save_all(names, input);
    if (assay_config_read(&config, ".", &error) == 0) {
        sources[0] = assay_convert_lora("input", ".", &config, &assay_types[ASSAY_F16], &error);
        sources[1] = assay_convert_tensors("input", ".", NULL, ".", &config, &error);
    }
    const bool works = sources[0] && sources[1];
    for (size_t i = 0; i < ASSAY_COUNT(sources); i++) {
        if (sources[i])
            read_last_rows(sources[i]);
        assay_source_close(sources[i]);
    }
    save_all(names, assay_string_of(""));
    return works;
}

static bool pooling(struct assay_string input)
{
    static const char *const names[] = {"modules.json", "1_Pooling/config.json", NULL};
    enum assay_pooling found = ASSAY_NO_POOLING;
    mkdir("1_Pooling", 0700);
    save_all(names, input);
    const bool works = assay_read_pooling(&found, ".", &error) == 0 && found;
    save_all(names, assay_string_of(""));
    rmdir("1_Pooling");
    return works;
}

static bool card(struct assay_string input)
{
    struct assay_keys keys = {0};
    save_all(card_files, input);
    const bool works = assay_convert_card(&keys, ".", NULL, &error) == 0 &&
                       assay_convert_card(&keys, ".", "owner/name", &error) == 0 &&
                       assay_convert_sampling(&keys, ".", &error) == 0 &&
                       assay_check_side_files(".", &error) == 0;
    assay_keys_free(&keys);
    save_all(card_files, assay_string_of(""));
    return works;
}

static bool tokenizer(struct assay_string input)
{
    struct assay_keys keys = {0};
    save_all(tokenizer_files, input);
    const bool works =
        assay_convert_tokenizer(&keys, ".", ".", 840, &error) == 0 && tokenize(&keys);
    assay_keys_free(&keys);
    return works;
}

static bool imatrix(struct assay_string input)
{
    struct assay_imatrix sums = {0};
    bool works = true;
    for (int files = 0; files < 3 && input.size; files++)
        works &= assay_imatrix_read(&sums, save("input", next_piece(&input)), &error) == 0;
    for (size_t i = 0; i < sums.count; i++) {
        const struct assay_importance *entry = &sums.entries[i];
        float *weights = assay_alloc(entry->cols, sizeof *weights, &error);
        if (weights)
            assay_importance_weights(weights, entry, entry->matrices - 1, entry->cols);
        free(weights);
    }
    assay_imatrix_write(&sums, "output", true, &error);
    assay_imatrix_free(&sums);
    return works;
}

/* Checksums would stop every change, so an input may be the frames unpacked. */
static bool saved_run(struct assay_string input)
{
    struct assay_saved_run run = {0};
    if (input.size >= 8 && memcmp(input.data, assay_saved_run_kind.magic, 8) == 0) {
        save("input", input);
    } else {
        struct assay_frames_writer *writer =
            assay_frames_create("input", true, &assay_saved_run_kind, &error);
        int status = writer ? 0 : -1;
        for (int frames = 0; status == 0 && input.size && frames < 16; frames++) {
            const struct assay_string piece = next_piece(&input);
            status = assay_frames_append(writer, piece.data, piece.size, 1, &error);
        }
        if (status != 0 || assay_frames_commit(writer, &error) != 0)
            abort();
        assay_frames_writer_close(writer);
    }
    const bool works = assay_saved_run_open(&run, "input", &error) == 0 &&
                       measure((struct assay_entry){.run = &run}, &run.chunks, &run.lexicon);
    assay_saved_run_close(&run);
    return works;
}

static bool logits(struct assay_string input)
{
    struct assay_logits_file file = {0};
    const bool works =
        assay_logits_open(&file, save("input", input), &error) == 0 &&
        measure((struct assay_entry){.file = &file}, &file.chunks, &(struct assay_lexicon){0});
    assay_logits_close(&file);
    return works;
}

static bool recipe(struct assay_string input)
{
    struct assay_recipe items = {0};
    struct assay_buffer text = {0};
    const bool works = assay_recipe_read(&items, save("input", input), &error) == 0;
    if (works) {
        assay_recipe_match(&items, "blk.1.ffn_up.weight", 0);
        assay_recipe_print(&text, &items);
    }
    assay_buffer_free(&text);
    assay_recipe_free(&items);
    return works;
}

static bool plan(struct assay_string input)
{
    struct assay_plan_file file = {0};
    const bool works = assay_plan_file_read(&file, save("input", input), &error) == 0;
    const struct assay_plan_line *lines = (const struct assay_plan_line *)file.lines.data;
    size_t at = 0;
    for (size_t i = 0; works && i < file.lines.size / sizeof *lines; i++)
        for (size_t word = 0; word < lines[i].count; word++)
            at += strlen(file.words.data + at) + 1;
    if (works && at != file.words.size)
        abort();
    assay_plan_file_free(&file);
    return works;
}

/* Nothing is refused, so it counts as taken if it sets an option that assay knows. */
static bool llama_config(struct assay_string input)
{
    json_t *config = json_object(), *value;
    const char *key;
    bool known = false;
    assay_llama_parse_config(config, input);
    json_object_foreach (config, key, value)
        known |= assay_llama_option(assay_string_of(key)) != NULL;
    json_decref(config);
    return known;
}

static bool saved_graph(struct assay_string input)
{
    struct assay_buffer graph = {0};
    assay_buffer_append(&graph, input.data, input.size);
    const bool accepted = !graph.failed && !assay_saved_graph_problem(&graph);
    assay_buffer_free(&graph);
    return accepted;
}

static bool results(struct assay_string input)
{
    json_t *all = json_array(), *shards = json_array();
    bool works = true;
    for (int files = 0; files < 4 && input.size; files++) {
        json_t *result = assay_json_parse(next_piece(&input), &error);
        if (assay_check_result(result, &error) == 0)
            json_array_append(json_object_get(result, "shard") ? shards : all, result);
        json_decref(result);
    }
    if (json_array_size(shards))
        works = json_array_append_new(all, assay_merge_shards(shards, &error)) == 0;
    for (enum assay_medium medium = ASSAY_TERMINAL; medium <= ASSAY_HTML; medium++) {
        struct assay_document document = {.medium = medium};
        assay_report_results(&document, all);
        assay_document_end(&document);
        assay_append_csv(&document.text, all);
        if (document.text.size && memchr(document.text.data, '\033', document.text.size))
            abort();
        assay_document_free(&document);
    }
    works &= json_array_size(all) > 0;
    json_decref(shards);
    json_decref(all);
    return works;
}

static void read_as_documents(struct assay_string input, struct assay_text_spec spec)
{
    struct assay_documents documents = {0};
    struct assay_buffer bytes = {0}, repaired = {0};
    struct assay_error ignored;
    assay_buffer_append(&bytes, input.data, input.size);
    const bool works = assay_documents_add(&documents, &bytes, NULL, spec, 1 << 20, &ignored) == 0;
    for (size_t i = 0; works && i < assay_document_count(&documents); i++) {
        const struct assay_string text = assay_document(&documents, i);
        if (assay_repair_utf8(&repaired, text.data, text.size) != 0)
            abort();
    }
    assay_buffer_free(&repaired);
    assay_buffer_free(&bytes);
    assay_documents_free(&documents);
}

/* The file's name, then --encoding or nothing, then its bytes. */
static bool text_file(struct assay_string input)
{
    char name[64], encoding[32];
    struct assay_string piece = next_piece(&input);
    snprintf(name, sizeof name, "%.*s", (int)piece.size, piece.data);
    piece = next_piece(&input);
    snprintf(encoding, sizeof encoding, "%.*s", (int)piece.size, piece.data);
    struct assay_buffer text = {0}, repaired = {0};
    assay_buffer_append(&text, input.data, input.size);
    const struct assay_text_spec spec = {.name = name, .encoding = *encoding ? encoding : NULL};
    read_as_documents(input, spec);
    bool is_chat;
    const bool works = assay_text_decode(&text, &is_chat, spec, 1 << 20, &error) == 0;
    if (works && assay_repair_utf8(&repaired, text.data, text.size) != 0)
        abort();
    assay_buffer_free(&repaired);
    assay_buffer_free(&text);
    return works;
}

static bool questions_file(struct assay_string input)
{
    struct assay_questions questions = {0};
    struct assay_buffer bytes = {0};
    assay_buffer_append(&bytes, input.data, input.size);
    const bool works = assay_questions_parse(&questions, &bytes, "input", NULL, &error) == 0;
    json_decref(questions.items);
    assay_buffer_free(&bytes);
    return works;
}

/* An endpoint, then the headers of its reply, then a page of a listing. */
static bool hub_reply(struct assay_string input)
{
    static const char token[] = "hf_secret";
    char address[256];
    struct assay_endpoint endpoint = {0};
    struct assay_headers headers;
    struct assay_buffer shown = {0};
    struct assay_listing listing = {.folder = "templates", .ending = ".jinja"};
    const struct assay_string given = next_piece(&input);
    snprintf(address, sizeof address, "%.*s", (int)given.size, given.data);
    const bool usable = assay_endpoint_parse(&endpoint, address, token, &error) == 0;

    assay_headers_clear(&headers);
    for (struct assay_string rest = next_piece(&input); rest.size;) {
        const char *end = memchr(rest.data, '\n', rest.size);
        const size_t size = end ? (size_t)(end - rest.data) + 1 : rest.size;
        assay_headers_add(&headers, (struct assay_string){rest.data, size});
        rest = (struct assay_string){rest.data + size, rest.size - size};
    }
    assay_append_redacted(&shown, &endpoint, headers.error_message);
    if (usable && (strchr(endpoint.url.data, '@') || (shown.size && strstr(shown.data, token))))
        abort();

    const bool listed = assay_listing_add_page(&listing, input, &error) == 0;
    for (const char *name = NULL; assay_next_word(&name, &listing.names);)
        if (!assay_is_inner_path(name))
            abort();
    assay_buffer_free(&listing.names);
    assay_buffer_free(&shown);
    assay_endpoint_free(&endpoint);
    return usable && listed;
}

/* The record of a download, then a ref. */
static bool download_record(struct assay_string input)
{
    static const char *const files[] = {"hub/a/b/records/main.json", "hub/a/b/refs/main", NULL};
    struct assay_inventory inventory = {0};
    if (assay_make_parent(files[0], &error) != 0 || assay_make_parent(files[1], &error) != 0)
        abort();
    save_all(files, input);
    const bool works = assay_inventory_add_downloads(&inventory, "downloads", &error) == 0 &&
                       assay_inventory_count(&inventory) == 1 &&
                       assay_inventory_at(&inventory, 0)->blobs.size > 0;
    assay_inventory_free(&inventory);
    save_all(files, (struct assay_string){"", 0});
    static const char *const folders[] = {"hub/a/b/records", "hub/a/b/refs", "hub/a/b", "hub/a",
                                          "hub"};
    for (size_t i = 0; i < ASSAY_COUNT(folders); i++)
        rmdir(folders[i]);
    return works;
}

/* A card as it was, as a user left it, and as it is to be. Each side's changes alone come through
 * exactly. */
static bool merged_card(struct assay_string input)
{
    struct assay_buffer texts[3] = {0};
    for (size_t i = 0; i < ASSAY_COUNT(texts); i++) {
        const struct assay_string piece = next_piece(&input);
        assay_buffer_printf(&texts[i], "%.*s\n", (int)assay_min(piece.size, 4096), piece.data);
    }
    const char *old = texts[0].data, *edited = texts[1].data, *new = texts[2].data;
    struct assay_line_merge both = {0}, theirs = {0}, ours = {0};
    if (assay_merge_lines(&both, old, edited, new, &error) != 0 ||
        assay_merge_lines(&theirs, old, edited, old, &error) != 0 ||
        assay_merge_lines(&ours, old, old, new, &error) != 0 ||
        strcmp(theirs.text.data, edited) != 0 || strcmp(ours.text.data, new) != 0)
        abort();
    for (size_t i = 0; i < ASSAY_COUNT(texts); i++)
        assay_buffer_free(&texts[i]);
    assay_buffer_free(&both.text);
    assay_buffer_free(&theirs.text);
    assay_buffer_free(&ours.text);
    return !both.is_rewritten;
}

const struct fuzz_target fuzz_targets[] = {
    {"gguf", gguf},
    {"safetensors", safetensors},
    {"adapter", adapter},
    {"pooling", pooling},
    {"card", card},
    {"tokenizer", tokenizer},
    {"imatrix", imatrix},
    {"run", saved_run},
    {"logits", logits},
    {"recipe", recipe},
    {"plan", plan},
    {"results", results},
    {"merge", merged_card},
    {"projector", projector},
    {"text", text_file},
    {"questions", questions_file},
    {"hub", hub_reply},
    {"download", download_record},
    {"config", llama_config},
    {"graph", saved_graph},
    {NULL, NULL},
};

const char *fuzz_refusal(void)
{
    return error.message;
}

static void finish(void)
{
    const struct assay_string nothing = {"", 0};
    save_all(tokenizer_files, nothing);
    save_all(checkpoint_files, nothing);
    save_all((const char *const[]){"input", "output", NULL}, nothing);
    rmdir(folder);
    assay_backend_close(cpu);
}

void fuzz_start(void)
{
    const char *parent = assay_setting("TMPDIR");
    omp_set_num_threads(1);
    assay_silence_notes(true);
    cpu = assay_cpu_open(assay_best_isa(), ASSAY_EXACT, &error);
    if (!cpu || assay_path(folder, &error, "%s/assay-fuzz-XXXXXX", parent ? parent : "/tmp") != 0 ||
        !mkdtemp(folder) || chdir(folder) != 0 || setenv("ASSAY_CACHE", folder, 1) != 0)
        abort();
    atexit(finish);
}
