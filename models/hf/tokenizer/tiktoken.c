#include "models/hf/tokenizer/tiktoken.h"

#include <openssl/evp.h>
#include <string.h>

#include "base/file.h"
#include "base/limits.h"
#include "base/map.h"
#include "engine/tokenizer/splitter.h"

enum {
    RESERVED_TOKENS = 256 /* follow the ranked ones, by Kimi's tokenization_kimi.py */
};

struct building {
    struct assay_buffer text, spelt;
    char *bytes; /* of all the tokens */
    struct assay_string *tokens;
    size_t count, unmerged;
    struct assay_map ranks;
    json_t *added, *vocabulary, *merges;
};

/* Decodes the token of `line` to `out`, and gives it the next rank. */
static int read_line(struct building *job, char *out, struct assay_string line,
                     struct assay_error *err)
{
    char ending[32];
    const size_t rank = job->count, coded = strcspn(line.data, " \n");
    snprintf(ending, sizeof ending, " %zu", rank);
    if (coded > (size_t)ASSAY_MAX_TIKTOKEN_BYTES / 3 * 4)
        return assay_fail(err, "token %zu is longer than the limit of %d bytes", rank,
                          ASSAY_MAX_TIKTOKEN_BYTES);
    int size = EVP_DecodeBlock((unsigned char *)out, (const unsigned char *)line.data, (int)coded);
    for (size_t end = coded; end > 0 && line.data[end - 1] == '='; end--)
        size--;
    if (size <= 0 ||
        !assay_string_is((struct assay_string){line.data + coded, line.size - coded}, ending))
        return assay_fail(err, "token %zu needs its bytes in base64, and then that rank", rank);
    job->tokens[rank] = (struct assay_string){out, (size_t)size};
    if (assay_map_add(&job->ranks, job->tokens[rank], (int32_t)rank) != (int32_t)rank)
        return assay_fail(err, "token %zu repeats an earlier one", rank);
    job->count++;
    return 0;
}

static int read_tokens(struct building *job, size_t most, struct assay_error *err)
{
    job->bytes = assay_alloc(job->text.size + 1, 1, err);
    job->tokens = assay_alloc(most, sizeof *job->tokens, err);
    if (!job->bytes || !job->tokens || assay_map_init(&job->ranks, most, err) != 0)
        return -1;
    for (size_t at = 0, size; at < job->text.size; at += size + 1) {
        size = strcspn(job->text.data + at, "\n");
        if (size == 0)
            continue;
        if (job->count == most)
            return assay_fail(err, "it has more tokens than the %zu that the model embeds", most);
        if (read_line(job, job->bytes + at, (struct assay_string){job->text.data + at, size},
                      err) != 0)
            return -1;
    }
    return job->count ? 0 : assay_fail(err, "it holds no tokens");
}

/* The rank of bytes `start` to `end` of a token. The token itself, like a stretch that is no token,
 * counts as UINT32_MAX. */
static uint32_t rank_of(const struct building *job, struct assay_string token, size_t start,
                        size_t end)
{
    if (end - start == token.size)
        return UINT32_MAX;
    const struct assay_string part = {token.data + start, end - start};
    return (uint32_t)assay_map_find(&job->ranks, part);
}

/* tiktoken joins the two neighbours that spell the token of lowest rank, again and again. A token's
 * merge joins the two parts that the lower ranks leave of it. Returns where the second starts, or 0
 * if they leave some other number of parts. */
static size_t find_cut(const struct building *job, size_t rank)
{
    const struct assay_string token = job->tokens[rank];
    uint32_t starts[ASSAY_MAX_TIKTOKEN_BYTES + 1], pairs[ASSAY_MAX_TIKTOKEN_BYTES];
    size_t parts = token.size;
    for (size_t i = 0; i <= parts; i++)
        starts[i] = (uint32_t)i;
    for (size_t i = 0; i + 1 < parts; i++)
        pairs[i] = rank_of(job, token, i, i + 2);
    while (parts > 2) {
        size_t best = 0;
        for (size_t i = 1; i + 1 < parts; i++)
            best = pairs[i] < pairs[best] ? i : best;
        if (pairs[best] >= rank)
            return 0;
        parts--;
        memmove(starts + best + 1, starts + best + 2, (parts - best) * sizeof *starts);
        memmove(pairs + best, pairs + best + 1, (parts - best - 1) * sizeof *pairs);
        for (size_t i = best ? best - 1 : 0; i <= best && i + 1 < parts; i++)
            pairs[i] = rank_of(job, token, starts[i], starts[i + 2]);
    }
    return parts == 2 ? starts[1] : 0;
}

static int add_token(struct building *job, size_t rank, struct assay_error *err)
{
    const struct assay_string token = job->tokens[rank];
    struct assay_buffer *spelt = &job->spelt;
    const size_t cut = find_cut(job, rank);
    spelt->size = 0;
    assay_append_byte_alphabet(spelt, (struct assay_string){token.data, cut});
    const size_t left = spelt->size;
    assay_append_byte_alphabet(spelt, (struct assay_string){token.data + cut, token.size - cut});
    if (assay_buffer_check(spelt, err) != 0)
        return -1;
    job->unmerged += !cut && token.size > 1;
    if (json_object_set_new(job->vocabulary, spelt->data, json_integer((json_int_t)rank)) != 0 ||
        (cut && json_array_append_new(job->merges, json_sprintf("%.*s %s", (int)left, spelt->data,
                                                                spelt->data + left)) != 0))
        return assay_fail_machine(err, "out of memory");
    return 0;
}

/* tiktoken has only one kind of added token, whatever the settings say of each. */
static int add_reserved(struct building *job, json_t *settings, size_t id, struct assay_error *err)
{
    char number[32];
    snprintf(number, sizeof number, "%zu", id);
    json_t *named = json_object_get(json_object_get(settings, "added_tokens_decoder"), number);
    int status = 0;
    if (json_is_object(named))
        status = json_object_set_new(named, "special", json_true());
    else
        status = json_array_append_new(
            job->added, json_pack("{sI so sb}", "id", (json_int_t)id, "content",
                                  json_sprintf("<|reserved_token_%zu|>", id), "special", true));
    return status == 0 ? 0 : assay_fail_machine(err, "out of memory");
}

static int build(struct building *job, json_t *settings, size_t size, struct assay_error *err)
{
    if (read_tokens(job, size, err) != 0)
        return assay_fail_in(err, "tiktoken.model");
    for (size_t rank = 0; rank < job->count; rank++)
        if (add_token(job, rank, err) != 0)
            return -1;
    for (size_t id = job->count; id < assay_min(job->count + RESERVED_TOKENS, size); id++)
        if (add_reserved(job, settings, id, err) != 0)
            return -1;
    return 0;
}

int assay_tiktoken_load(json_t **out, size_t *unmerged, json_t *settings, const char *folder,
                        size_t size, struct assay_error *err)
{
    char path[PATH_MAX];
    struct building job = {
        .added = json_array(), .vocabulary = json_object(), .merges = json_array()};
    int status = -1;
    if (assay_path(path, err, "%s/tiktoken.model", folder) != 0 ||
        assay_read_edited_file(&job.text, path, ASSAY_MAX_PARSED_BYTES, err) != 0 ||
        build(&job, settings, size, err) != 0)
        goto done;
    *unmerged = job.unmerged;
    *out = json_pack("{sO s{ss} s{sO sO}}", "added_tokens", job.added, "pre_tokenizer", "type",
                     "ByteLevel", "model", "vocab", job.vocabulary, "merges", job.merges);
    status = *out ? 0 : assay_fail_machine(err, "out of memory");
done:
    json_decref(job.merges);
    json_decref(job.vocabulary);
    json_decref(job.added);
    assay_map_free(&job.ranks);
    free(job.tokens);
    free(job.bytes);
    assay_buffer_free(&job.spelt);
    assay_buffer_free(&job.text);
    return status;
}
