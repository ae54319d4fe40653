#include "engine/tokenizer/tokenizer.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "engine/tokenizer/merger.h"
#include "engine/tokenizer/splitter.h"

struct literal {
    struct assay_string text;
    int32_t id;
};

struct assay_tokenizer {
    struct assay_vocabulary vocabulary;
    struct assay_splitter *splitter; /* NULL for SentencePiece */
    struct assay_buffer literals;    /* the user-defined tokens, longest first */
    const struct assay_key *types;   /* or NULL */
    int32_t bos;
    double ends[3];
    bool byte_level, space_prefix, parse_special;
};

/* llama.cpp takes these for control tokens, whatever the file says. */
static const char *const control_spellings[] = {
    "</s>",           "<|endoftext|>", "<|end_of_text|>", "<|im_end|>",     "<|eot_id|>",
    "<|eom_id|>",     "<end_of_turn>", "<EOT>",           "<|fim_prefix|>", "<|fim_suffix|>",
    "<|fim_middle|>", "<|fim_pad|>",   "<|repo_name|>",   "<|file_sep|>",   "<|return|>",
    "<|call|>",       "<|end|>",       "<eos>",           "<turn|>",        "<|tool_response>",
};

/* And these, of gpt-oss, for user-defined ones. The last is so only beside <|return|> and <|call|>.
 */
static const char *const shown_spellings[] = {"<|start|>", "<|channel|>", "<|message|>",
                                              "<|constrain|>", "<|end|>"};

static const char space_mark[] = "\xe2\x96\x81";

static bool is_cut_out(const struct assay_tokenizer *tokenizer, int32_t type)
{
    return type <= ASSAY_TOKEN_USER_DEFINED &&
           type >= (tokenizer->parse_special ? ASSAY_TOKEN_UNKNOWN : ASSAY_TOKEN_USER_DEFINED);
}

static bool is_literal(const struct assay_tokenizer *tokenizer, struct assay_string token,
                       int32_t type, bool harmony)
{
    if (token.size == 0 || *token.data != '<') /* as all those spellings start */
        return token.size > 0 && is_cut_out(tokenizer, type);
    for (size_t i = 0; i + !harmony < ASSAY_COUNT(shown_spellings); i++)
        if (assay_string_is(token, shown_spellings[i]))
            return true;
    for (size_t i = 0; i < ASSAY_COUNT(control_spellings); i++)
        if (assay_string_is(token, control_spellings[i]))
            type = ASSAY_TOKEN_CONTROL;
    return is_cut_out(tokenizer, type);
}

static int longest_first(const void *left, const void *right)
{
    const struct literal *a = left, *b = right;
    return a->text.size != b->text.size ? (a->text.size < b->text.size ? 1 : -1) : a->id - b->id;
}

static int read_literals(struct assay_tokenizer *tokenizer, const struct assay_keys *keys,
                         struct assay_error *err)
{
    const struct assay_key *types = assay_tokenizer_array(keys, "token_type", ASSAY_VALUE_I32);
    if (!types)
        return 0;
    if (types->count != tokenizer->vocabulary.size)
        return assay_fail(err, "the tokenizer needs one type for each token");
    tokenizer->types = types;
    struct assay_buffer *literals = &tokenizer->literals, spare = {0};
    const struct assay_map *ids = &tokenizer->vocabulary.ids;
    const bool harmony = assay_map_find(ids, assay_string_of("<|return|>")) >= 0 &&
                         assay_map_find(ids, assay_string_of("<|call|>")) >= 0;
    for (size_t id = 0; id < types->count; id++) {
        struct literal literal = {tokenizer->vocabulary.tokens[id], (int32_t)id};
        /* One that is not UTF-8 would cut a character in two. */
        if (is_literal(tokenizer, literal.text, (int32_t)assay_key_number(types, id), harmony) &&
            assay_repair_utf8(&spare, literal.text.data, literal.text.size) == 0)
            assay_buffer_append(literals, &literal, sizeof literal);
    }
    assay_buffer_free(&spare);
    if (literals->size)
        qsort(literals->data, literals->size / sizeof(struct literal), sizeof(struct literal),
              longest_first);
    return assay_buffer_check(literals, err);
}

static int read_tokenizer(struct assay_tokenizer *tokenizer, const struct assay_keys *keys,
                          struct assay_error *err)
{
    const char *model = assay_keys_text(keys, "tokenizer.ggml.model", "none");
    const bool byte_level = strcmp(model, "gpt2") == 0, gemma4 = strcmp(model, "gemma4") == 0;
    bool wants_bos = true;
    if (!byte_level && !gemma4 && strcmp(model, "llama") != 0)
        return assay_fail(err, "the tokenizer model '%s' is not supported", model);
    if (byte_level || gemma4) {
        tokenizer->splitter = assay_splitter_open(
            gemma4 ? model : assay_keys_text(keys, "tokenizer.ggml.pre", "default"), err);
        if (!tokenizer->splitter)
            return -1;
        wants_bos = assay_splitter_scheme(tokenizer->splitter)->bos;
    }
    if (assay_vocabulary_read(&tokenizer->vocabulary, keys, tokenizer->splitter, err) != 0)
        return -1;

    tokenizer->byte_level = byte_level;
    tokenizer->space_prefix = assay_keys_number(keys, "tokenizer.ggml.add_space_prefix", 1) != 0;
    tokenizer->bos = -1;
    if (gemma4 || assay_keys_number(keys, "tokenizer.ggml.add_bos_token", wants_bos) != 0) {
        double bos = assay_keys_number(keys, "tokenizer.ggml.bos_token_id", byte_level ? 11 : 1);
        if (!(bos >= 0 && bos < (double)tokenizer->vocabulary.size))
            return assay_fail(err, "the BOS token, %.0f, is outside the vocabulary", bos);
        tokenizer->bos = (int32_t)bos;
    }
    tokenizer->ends[0] = assay_keys_number(keys, "tokenizer.ggml.eos_token_id", -1);
    tokenizer->ends[1] = assay_keys_number(keys, "tokenizer.ggml.eot_token_id", -1);
    tokenizer->ends[2] = assay_keys_number(keys, "tokenizer.ggml.eom_token_id", -1);
    return read_literals(tokenizer, keys, err);
}

struct assay_tokenizer *assay_tokenizer_open(const struct assay_keys *keys, bool parse_special,
                                             struct assay_error *err)
{
    struct assay_tokenizer *tokenizer = assay_alloc(1, sizeof *tokenizer, err);
    if (tokenizer)
        tokenizer->parse_special = parse_special;
    if (tokenizer && read_tokenizer(tokenizer, keys, err) == 0)
        return tokenizer;
    assay_tokenizer_close(tokenizer);
    return NULL;
}

void assay_tokenizer_close(struct assay_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    assay_buffer_free(&tokenizer->literals);
    assay_splitter_close(tokenizer->splitter);
    assay_vocabulary_free(&tokenizer->vocabulary);
    free(tokenizer);
}

int32_t assay_tokenizer_bos(const struct assay_tokenizer *tokenizer)
{
    return tokenizer->bos;
}

bool assay_token_ends(const struct assay_tokenizer *tokenizer, int32_t id)
{
    return id == tokenizer->ends[0] || id == tokenizer->ends[1] || id == tokenizer->ends[2];
}

void assay_token_bytes(struct assay_buffer *out, const struct assay_tokenizer *tokenizer,
                       int32_t id)
{
    if ((size_t)id >= tokenizer->vocabulary.size)
        return;
    struct assay_string token = tokenizer->vocabulary.tokens[id];
    int type =
        tokenizer->types ? (int)assay_key_number(tokenizer->types, (size_t)id) : ASSAY_TOKEN_NORMAL;
    if (type == ASSAY_TOKEN_BYTE && token.size == strlen("<0x00>")) {
        char byte = (char)strtol((const char[]){token.data[3], token.data[4], '\0'}, NULL, 16);
        assay_buffer_append(out, &byte, 1);
    } else if (type == ASSAY_TOKEN_USER_DEFINED) {
        assay_buffer_append(out, token.data, token.size);
    } else if (type == ASSAY_TOKEN_NORMAL && tokenizer->byte_level) {
        assay_append_from_byte_alphabet(out, token);
    } else if (type == ASSAY_TOKEN_NORMAL) {
        assay_append_replacing(out, token, space_mark, " ");
    }
}

/* A piece that was met before, and where its ids are. */
struct memory {
    struct assay_string piece;
    size_t at, bytes;
};

enum {
    MEMORIES = 1 << 15
};

struct job {
    const struct assay_tokenizer *tokenizer;
    struct assay_buffer *ids;
    struct assay_buffer spelt; /* a piece in the vocabulary's alphabet */
    struct assay_merger merger;
    struct memory *memories; /* by hash */
};

/* Text that no token can spell is left out, as in llama.cpp. */
static void emit(struct job *job, int32_t id)
{
    if (id >= 0)
        assay_buffer_append(job->ids, &id, sizeof id);
}

static void emit_merged(struct job *job)
{
    const struct assay_vocabulary *vocabulary = &job->tokenizer->vocabulary;
    struct assay_string text = {job->spelt.data, job->spelt.size};
    size_t count = 0;
    const struct assay_symbol *symbols =
        job->spelt.failed ? NULL : assay_merge(&count, &job->merger, vocabulary, text);
    job->ids->failed |= !symbols;
    for (size_t i = 0; symbols && i < count; i++) {
        emit(job, symbols[i].id);
        for (size_t at = 0;
             symbols[i].id < 0 && !job->tokenizer->byte_level && at < symbols[i].size; at++) {
            char name[8];
            snprintf(name, sizeof name, "<0x%02X>",
                     (unsigned char)text.data[symbols[i].start + at]);
            emit(job, assay_map_find(&vocabulary->ids, assay_string_of(name)));
        }
    }
}

static void emit_new_piece(struct job *job, struct assay_string piece)
{
    job->spelt.size = 0;
    const struct assay_tokenizer *tokenizer = job->tokenizer;
    if (tokenizer->byte_level)
        assay_append_byte_alphabet(&job->spelt, piece);
    else
        assay_append_replacing(&job->spelt, piece, " ", space_mark);
    int32_t whole = -1;
    if ((tokenizer->byte_level ? assay_splitter_scheme(tokenizer->splitter)->whole_pieces
                               : *piece.data == '\n') &&
        !job->spelt.failed)
        whole = assay_map_find(&job->tokenizer->vocabulary.ids,
                               (struct assay_string){job->spelt.data, job->spelt.size});
    if (whole >= 0)
        emit(job, whole);
    else
        emit_merged(job);
}

static void emit_piece(void *context, struct assay_string piece)
{
    struct job *job = context;
    struct memory *memory = &job->memories[XXH3_64bits(piece.data, piece.size) % MEMORIES];
    const size_t at = job->ids->size;
    if (memory->piece.size == piece.size &&
        memcmp(memory->piece.data, piece.data, piece.size) == 0) {
        for (size_t i = 0; i < memory->bytes; i += sizeof(int32_t))
            emit(job, *(const int32_t *)(job->ids->data + memory->at + i));
        return;
    }
    emit_new_piece(job, piece);
    *memory = (struct memory){piece, at, job->ids->size - at};
}

/* `text` holds no literal, and is at the start or follows one. */
static int emit_stretch(struct job *job, struct assay_string text, struct assay_error *err)
{
    if (job->tokenizer->splitter)
        return assay_split(job->tokenizer->splitter, text, emit_piece, job, err);
    if (text.size == 0)
        return 0;
    job->spelt.size = 0;
    assay_buffer_puts(&job->spelt, job->tokenizer->space_prefix ? space_mark : "");
    assay_append_replacing(&job->spelt, text, " ", space_mark);
    emit_merged(job);
    return 0;
}

/* Cuts out the literals from number `first` on. The recursion is only as deep as the number of
 * different ones that occur. */
static int emit_text(struct job *job, struct assay_string text, size_t first,
                     struct assay_error *err)
{
    const struct literal *literals = (const struct literal *)job->tokenizer->literals.data;
    size_t count = job->tokenizer->literals.size / sizeof *literals;
    for (size_t i = first; i < count && text.size; i++) {
        struct assay_string wanted = literals[i].text;
        for (const char *found; (found = memmem(text.data, text.size, wanted.data, wanted.size));) {
            size_t before = (size_t)(found - text.data);
            if (emit_text(job, (struct assay_string){text.data, before}, i + 1, err) != 0)
                return -1;
            emit(job, literals[i].id);
            text = (struct assay_string){found + wanted.size, text.size - before - wanted.size};
        }
    }
    return emit_stretch(job, text, err);
}

int assay_tokenize(struct assay_buffer *ids, const struct assay_tokenizer *tokenizer,
                   struct assay_string text, struct assay_error *err)
{
    if (text.size > (size_t)512 << 20)
        return assay_fail(err, "the text is longer than the limit of 512 MiB");
    struct job job = {.tokenizer = tokenizer,
                      .ids = ids,
                      .memories = assay_alloc(MEMORIES, sizeof *job.memories, err)};
    if (!job.memories)
        return -1;
    emit(&job, tokenizer->bos);
    int status = emit_text(&job, text, 0, err);
    free(job.memories);
    assay_merger_free(&job.merger);
    assay_buffer_free(&job.spelt);
    return status != 0 ? -1 : assay_buffer_check(ids, err);
}
