#include "models/hf/tokenizer/tekken.h"

#include <openssl/evp.h>
#include <string.h>

#include "base/limits.h"
#include "engine/tokenizer/splitter.h"

/* Files up to version 7 list no special tokens, and mistral-common gives them these. */
static const char *const usual_special_tokens[] = {"<unk>",
                                                   "<s>",
                                                   "</s>",
                                                   "[INST]",
                                                   "[/INST]",
                                                   "[AVAILABLE_TOOLS]",
                                                   "[/AVAILABLE_TOOLS]",
                                                   "[TOOL_RESULTS]",
                                                   "[/TOOL_RESULTS]",
                                                   "[TOOL_CALLS]",
                                                   "[IMG]",
                                                   "<pad>",
                                                   "[IMG_BREAK]",
                                                   "[IMG_END]",
                                                   "[PREFIX]",
                                                   "[MIDDLE]",
                                                   "[SUFFIX]",
                                                   "[SYSTEM_PROMPT]",
                                                   "[/SYSTEM_PROMPT]",
                                                   "[TOOL_CONTENT]"};

struct building {
    json_t *added, *vocabulary, *merges, *settings;
    struct assay_buffer spelt;
};

static int check_added(int status, struct assay_error *err)
{
    return status == 0 ? 0 : assay_fail_machine(err, "out of memory");
}

static int name_special_token(json_t *settings, const char *text, struct assay_error *err)
{
    static const char *const purposes[][2] = {{"<unk>", "unk_token"},
                                              {"<s>", "bos_token"},
                                              {"</s>", "eos_token"},
                                              {"<pad>", "pad_token"}};
    for (size_t i = 0; i < ASSAY_COUNT(purposes); i++)
        if (strcmp(text, purposes[i][0]) == 0 && !assay_json_member(settings, purposes[i][1]))
            return check_added(json_object_set_new(settings, purposes[i][1], json_string(text)),
                               err);
    return 0;
}

static int add_special_tokens(struct building *job, const json_t *listed, size_t count,
                              struct assay_error *err)
{
    if (listed && (!json_is_array(listed) || json_array_size(listed) > count))
        return assay_fail(err,
                          "special_tokens must be a list of at most default_num_special_tokens");
    for (size_t id = 0; id < count; id++) {
        char filler[32];
        snprintf(filler, sizeof filler, "<SPECIAL_%zu>", id);
        const char *text = filler;
        const json_t *entry = json_array_get(listed, id);
        if (entry)
            text = assay_json_text(entry, "token_str", "");
        else if (!listed && id < ASSAY_COUNT(usual_special_tokens))
            text = usual_special_tokens[id];
        if (entry && (!*text || assay_json_real(entry, "rank") != (double)id))
            return assay_fail(err, "special token %zu needs that rank, and a token_str", id);
        json_t *token =
            json_pack("{sI ss sb}", "id", (json_int_t)id, "content", text, "special", true);
        if (check_added(json_array_append_new(job->added, token), err) != 0 ||
            name_special_token(job->settings, text, err) != 0)
            return -1;
    }
    return 0;
}

static int add_token(struct building *job, const json_t *entry, size_t rank, size_t id,
                     struct assay_error *err)
{
    unsigned char bytes[ASSAY_MAX_TEKKEN_BYTES];
    const struct assay_string coded = assay_json_bytes(json_object_get(entry, "token_bytes"));
    if (coded.size > sizeof bytes / 3 * 4)
        return assay_fail(err, "token %zu is longer than the limit of %d bytes", rank,
                          ASSAY_MAX_TEKKEN_BYTES);
    int size = EVP_DecodeBlock(bytes, (const unsigned char *)coded.data, (int)coded.size);
    for (size_t end = coded.size; end > 0 && coded.data[end - 1] == '='; end--)
        size--;
    if (size <= 0 || assay_json_real(entry, "rank") != (double)rank)
        return assay_fail(err, "token %zu needs that rank, and token_bytes in base64", rank);
    job->spelt.size = 0;
    assay_append_byte_alphabet(&job->spelt,
                               (struct assay_string){(const char *)bytes, (size_t)size});
    if (assay_buffer_check(&job->spelt, err) != 0)
        return -1;
    if (json_object_get(job->vocabulary, job->spelt.data))
        return assay_fail(err, "token %zu repeats an earlier one", rank);
    return check_added(
        json_object_set_new(job->vocabulary, job->spelt.data, json_integer((json_int_t)id)), err);
}

struct cut {
    json_int_t left; /* the id of what is before it */
    size_t at;
};

static int by_left(const void *a, const void *b)
{
    return ((const struct cut *)a)->left < ((const struct cut *)b)->left ? -1 : 1;
}

/* Any two tokens that spell a third are joined, at that one's rank. */
static int add_merges(struct building *job, const char *token, struct assay_error *err)
{
    char left[2 * ASSAY_MAX_TEKKEN_BYTES];
    struct cut cuts[ASSAY_MAX_TEKKEN_BYTES];
    size_t count = 0;
    for (size_t at = assay_utf8_length(*token); token[at]; at += assay_utf8_length(token[at])) {
        *(char *)mempcpy(left, token, at) = '\0';
        const json_t *id = json_object_get(job->vocabulary, left);
        if (id && json_object_get(job->vocabulary, token + at))
            cuts[count++] = (struct cut){json_integer_value(id), at};
    }
    if (json_array_size(job->merges) + count > ASSAY_MAX_JSON_VALUES)
        return assay_fail(err, "it has more merges than the limit of %d", ASSAY_MAX_JSON_VALUES);
    qsort(cuts, count, sizeof *cuts, by_left);
    for (size_t i = 0; i < count; i++) {
        json_t *merge = json_sprintf("%.*s %s", (int)cuts[i].at, token, token + cuts[i].at);
        if (check_added(json_array_append_new(job->merges, merge), err) != 0)
            return -1;
    }
    return 0;
}

static int build(struct building *job, const json_t *file, struct assay_error *err)
{
    const json_t *config = json_object_get(file, "config"),
                 *tokens = json_object_get(file, "vocab");
    const size_t special = assay_json_size(config, "default_num_special_tokens",
                                           ASSAY_MAX_TEKKEN_SPECIAL),
                 size = assay_json_size(config, "default_vocab_size", ASSAY_MAX_VOCABULARY);
    if (!assay_json_text(config, "pattern", NULL) || special == 0 || size <= special)
        return assay_fail(err, "its config needs a pattern, default_num_special_tokens and a "
                               "larger default_vocab_size");
    if (json_array_size(tokens) < size - special)
        return assay_fail(err, "its vocab has fewer tokens than default_vocab_size asks for");
    if (add_special_tokens(job, assay_json_member(file, "special_tokens"), special, err) != 0)
        return -1;
    for (size_t rank = 0; rank < size - special; rank++)
        if (add_token(job, json_array_get(tokens, rank), rank, special + rank, err) != 0)
            return -1;
    for (void *at = json_object_iter(job->vocabulary); at;
         at = json_object_iter_next(job->vocabulary, at))
        if (add_merges(job, json_object_iter_key(at), err) != 0)
            return -1;
    return 0;
}

int assay_tekken_load(json_t **out, json_t *settings, const char *folder, struct assay_error *err)
{
    json_t *file = NULL;
    struct building job = {json_array(), json_object(), json_array(), settings, {0}};
    int status = -1;
    if (assay_json_load(&file, folder, "tekken.json", true, err) != 0)
        goto done;
    if (build(&job, file, err) != 0) {
        status = assay_fail_in(err, "tekken.json");
        goto done;
    }
    json_t *split = json_pack("{ss s{sO} ss}", "type", "Split", "pattern", "Regex",
                              json_object_get(json_object_get(file, "config"), "pattern"),
                              "behavior", "Isolated"),
           *splitter = json_pack("{ss s[o {ss sb}]}", "type", "Sequence", "pretokenizers", split,
                                 "type", "ByteLevel", "use_regex", false),
           *processor = json_pack("{ss s[{s{ss}} {s{}}]}", "type", "TemplateProcessing", "single",
                                  "SpecialToken", "id", "<s>", "Sequence"),
           *model = json_pack("{sO sO sb}", "vocab", job.vocabulary, "merges", job.merges,
                              "ignore_merges", true);
    *out = json_pack("{sO so so so}", "added_tokens", job.added, "pre_tokenizer", splitter,
                     "post_processor", processor, "model", model);
    status = *out ? 0 : assay_fail_machine(err, "out of memory");
done:
    assay_buffer_free(&job.spelt);
    json_decref(job.merges);
    json_decref(job.vocabulary);
    json_decref(job.added);
    json_decref(file);
    return status;
}
