#include "models/synth/trainer.h"

#include <string.h>

#include "base/map.h"
#include "engine/tokenizer/splitter.h"
#include "models/hf/tokenizer/token_list.h"

enum {
    MOST_TEXT = 4 << 20,
    MOST_WORD = 48,      /* bytes; a longer piece teaches nothing */
    MOST_TOKENS = 12000, /* which splits Wikitext about as Llama 3 does */
    BOS = 256,
    EOS = 257,
};

struct word {
    int32_t ids[MOST_WORD];
    size_t length, count;
};

struct pair {
    int32_t ids[2];
    size_t count;
};

struct training {
    struct assay_map seen;
    struct assay_buffer words, pairs;
    struct assay_token_list list;
    struct assay_map tokens;
    size_t next_id;
    struct assay_key merges;
};

static void count_word(void *context, struct assay_string piece)
{
    struct training *job = context;
    size_t count = job->words.size / sizeof(struct word);
    if (piece.size > MOST_WORD || job->words.failed)
        return;
    size_t index = (size_t)assay_map_add(&job->seen, piece, (int32_t)count);
    if (index < count) {
        ((struct word *)job->words.data)[index].count++;
        return;
    }
    struct word word = {.length = piece.size, .count = 1};
    for (size_t i = 0; i < piece.size; i++)
        word.ids[i] = (unsigned char)piece.data[i];
    assay_buffer_append(&job->words, &word, sizeof word);
}

static int commonest_first(const void *left, const void *right)
{
    const struct pair *a = left, *b = right;
    if (a->count != b->count)
        return a->count < b->count ? 1 : -1;
    return a->ids[0] != b->ids[0] ? a->ids[0] - b->ids[0] : a->ids[1] - b->ids[1];
}

static struct assay_string key_of(const int32_t *ids)
{
    return (struct assay_string){(const char *)ids, 2 * sizeof *ids};
}

static int count_pairs(struct training *job, struct assay_error *err)
{
    const struct word *words = (const struct word *)job->words.data,
                      *end = words + job->words.size / sizeof *words;
    size_t symbols = 0;
    for (const struct word *word = words; word < end; word++)
        symbols += word->length;
    struct assay_map places;
    if (assay_map_init(&places, symbols, err) != 0)
        return -1;
    job->pairs.size = 0;
    for (const struct word *word = words; word < end; word++)
        for (size_t i = 0; i + 1 < word->length && !job->pairs.failed; i++) {
            struct pair pair = {{word->ids[i], word->ids[i + 1]}, word->count};
            size_t count = job->pairs.size / sizeof pair;
            size_t index = (size_t)assay_map_add(&places, key_of(&word->ids[i]), (int32_t)count);
            if (index < count)
                ((struct pair *)job->pairs.data)[index].count += word->count;
            else
                assay_buffer_append(&job->pairs, &pair, sizeof pair);
        }
    assay_map_free(&places);
    if (job->pairs.size)
        qsort(job->pairs.data, job->pairs.size / sizeof(struct pair), sizeof(struct pair),
              commonest_first);
    return assay_buffer_check(&job->pairs, err);
}

/* Records the merge, and returns the token that it makes, which another merge may have
 * made before. */
static int32_t add_merge(struct training *job, const struct pair *pair)
{
    struct assay_string left = job->list.texts[pair->ids[0]], right = job->list.texts[pair->ids[1]];
    char text[2 * MOST_WORD + 1];
    memcpy(text, left.data, left.size);
    text[left.size] = ' ';
    memcpy(text + left.size + 1, right.data, right.size);
    assay_append_gguf_string(&job->merges.bytes,
                             (struct assay_string){text, left.size + 1 + right.size});
    job->merges.count++;

    memcpy(text + left.size, right.data, right.size);
    struct assay_string joined = {text, left.size + right.size};
    int32_t id = assay_map_find(&job->tokens, joined);
    if (id >= 0)
        return id;
    assay_token_list_set(&job->list, (double)job->next_id, joined, ASSAY_TOKEN_NORMAL, 0);
    if (job->list.failed)
        return 0;
    id = (int32_t)job->next_id++;
    return assay_map_add(&job->tokens, job->list.texts[id], id);
}

/* Takes the `count` commonest pairs at once, which is far quicker than counting again
 * after each. */
static int merge_pairs(struct training *job, size_t count, struct assay_error *err)
{
    const struct pair *pairs = (const struct pair *)job->pairs.data;
    struct assay_map results;
    if (assay_map_init(&results, count, err) != 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        assay_map_add(&results, key_of(pairs[i].ids), add_merge(job, &pairs[i]));
    struct word *words = (struct word *)job->words.data;
    for (struct word *word = words; word < words + job->words.size / sizeof *words; word++) {
        size_t kept = 0;
        for (size_t i = 0; i < word->length; i++) {
            int32_t result =
                i + 1 < word->length ? assay_map_find(&results, key_of(&word->ids[i])) : -1;
            word->ids[kept++] = result < 0 ? word->ids[i] : result;
            i += result >= 0;
        }
        word->length = kept;
    }
    assay_map_free(&results);
    return job->list.failed ? assay_fail_machine(err, "out of memory") : 0;
}

static int add_first_tokens(struct training *job, struct assay_error *err)
{
    struct assay_buffer spelt = {0};
    for (int byte = 0; byte < 256 && !spelt.failed; byte++) {
        spelt.size = 0;
        assay_append_byte_alphabet(&spelt, (struct assay_string){&(char){(char)byte}, 1});
        if (!spelt.failed)
            assay_token_list_set(&job->list, byte, (struct assay_string){spelt.data, spelt.size},
                                 ASSAY_TOKEN_NORMAL, 0);
    }
    assay_token_list_set(&job->list, BOS, assay_string_of("<|begin_of_text|>"), ASSAY_TOKEN_CONTROL,
                         0);
    assay_token_list_set(&job->list, EOS, assay_string_of("<|end_of_text|>"), ASSAY_TOKEN_CONTROL,
                         0);
    job->next_id = EOS + 1;
    spelt.failed |= job->list.failed;
    int status = assay_buffer_check(&spelt, err);
    assay_buffer_free(&spelt);
    return status;
}

static int train(struct training *job, struct assay_error *err)
{
    size_t limit = assay_min(job->list.size, MOST_TOKENS);
    if (assay_buffer_check(&job->words, err) != 0 || add_first_tokens(job, err) != 0)
        return -1;
    while (job->words.size && job->next_id < limit) {
        if (count_pairs(job, err) != 0)
            return -1;
        size_t count = assay_min(job->pairs.size / sizeof(struct pair), 1 + job->merges.count / 16);
        if (count == 0)
            break;
        if (merge_pairs(job, assay_min(count, limit - job->next_id), err) != 0)
            return -1;
    }
    if (job->merges.count == 0)
        return assay_fail(err, "the text is too short to learn a tokenizer from");
    return assay_buffer_check(&job->merges.bytes, err);
}

int assay_train_tokenizer(struct assay_keys *keys, struct assay_string text, size_t size,
                          const char *scheme, struct assay_error *err)
{
    if (size < ASSAY_LEAST_VOCABULARY)
        return assay_fail(err, "a vocabulary needs at least %d tokens, not %zu",
                          ASSAY_LEAST_VOCABULARY, size);
    if (text.size > MOST_TEXT)
        for (text.size = MOST_TEXT; (text.data[text.size] & 0xc0) == 0x80;)
            text.size--;
    struct training job = {
        .merges = {.name = "tokenizer.ggml.merges", .type = ASSAY_VALUE_STRING, .is_array = true}};
    struct assay_splitter *splitter = assay_splitter_open(scheme, err);
    int status = -1;
    if (!splitter || assay_map_init(&job.seen, text.size, err) != 0 ||
        assay_map_init(&job.tokens, MOST_TOKENS, err) != 0 ||
        assay_token_list_init(&job.list, size, err) != 0)
        goto done;
    if (assay_split(splitter, text, count_word, &job, err) != 0 || train(&job, err) != 0)
        goto done;
    assay_keys_set_text(keys, "tokenizer.ggml.model", "gpt2");
    assay_keys_set_text(keys, "tokenizer.ggml.pre", scheme);
    assay_keys_set(keys, &job.merges);
    assay_keys_set_u32(keys, "tokenizer.ggml.bos_token_id", BOS);
    assay_keys_set_u32(keys, "tokenizer.ggml.eos_token_id", EOS);
    assay_keys_set_bool(keys, "tokenizer.ggml.add_bos_token", assay_splitter_scheme(splitter)->bos);
    status = assay_token_list_write(&job.list, keys, false, err);
done:
    assay_buffer_free(&job.merges.bytes);
    assay_map_free(&job.tokens);
    assay_token_list_free(&job.list);
    assay_buffer_free(&job.pairs);
    assay_buffer_free(&job.words);
    assay_map_free(&job.seen);
    assay_splitter_close(splitter);
    return status;
}
