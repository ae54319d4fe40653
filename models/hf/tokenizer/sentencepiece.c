#include "models/hf/tokenizer/sentencepiece.h"

#include <string.h>

#include "base/file.h"

/* Field numbers, from sentencepiece_model.proto. */
enum {
    MODEL_PIECE = 1,
    MODEL_TRAINER = 2,
    MODEL_NORMALIZER = 3,
    PIECE_TEXT = 1,
    PIECE_SCORE = 2,
    PIECE_TYPE = 3,
    TRAINER_MODEL_TYPE = 3,
    TRAINER_BPE = 2,
    TRAINER_SPACE_AS_SUFFIX = 24,
    NORMALIZER_CHARSMAP = 2,
    NORMALIZER_DUMMY_PREFIX = 3,
    NORMALIZER_REMOVE_SPACES = 4,
    NORMALIZER_ESCAPE_SPACES = 5,
};

struct field {
    uint64_t number, integer;
    struct assay_string bytes;
};

static bool take_varint(uint64_t *value, struct assay_string *rest)
{
    *value = 0;
    for (unsigned shift = 0; shift < 64 && rest->size; shift += 7) {
        unsigned char byte = (unsigned char)*rest->data++;
        rest->size--;
        *value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128)
            return true;
    }
    return false;
}

/* False at the end of the message, and also if it is damaged, which sets `*damaged`. */
static bool take_field(struct field *field, struct assay_string *rest, bool *damaged)
{
    if (rest->size == 0 || *damaged)
        return false;
    uint64_t tag, size = 0;
    bool good = take_varint(&tag, rest);
    *field = (struct field){.number = tag >> 3};
    switch (tag % 8) { /* the wire type */
    case 0:
        good = good && take_varint(&field->integer, rest);
        break;
    case 1:
        size = 8;
        break;
    case 2:
        good = good && take_varint(&size, rest);
        break;
    case 5:
        size = 4;
        break;
    default:
        good = false;
    }
    *damaged = !good || size > rest->size;
    if (*damaged)
        return false;
    field->bytes = (struct assay_string){rest->data, size};
    *rest = (struct assay_string){rest->data + size, rest->size - size};
    return true;
}

static uint64_t integer_in(struct assay_string message, uint64_t number, uint64_t otherwise,
                           bool *damaged)
{
    for (struct field field; take_field(&field, &message, damaged);)
        if (field.number == number)
            otherwise = field.integer;
    return otherwise;
}

/* SentencePiece numbers its kinds of piece as GGUF does. */
static void read_piece(struct assay_token_list *list, size_t id, struct assay_string message,
                       bool *damaged)
{
    uint64_t type = integer_in(message, PIECE_TYPE, ASSAY_TOKEN_NORMAL, damaged);
    struct assay_string text = {"", 0};
    float score = 0;
    for (struct field field; take_field(&field, &message, damaged);) {
        if (field.number == PIECE_TEXT)
            text = field.bytes;
        if (field.number == PIECE_SCORE && field.bytes.size == sizeof score)
            memcpy(&score, field.bytes.data, sizeof score);
    }
    *damaged |= type < ASSAY_TOKEN_NORMAL || type > ASSAY_TOKEN_BYTE;
    if (!*damaged)
        assay_token_list_set(list, (double)id, text, (enum assay_token_type)type, score);
}

static const char *unsupported_setting(struct assay_string trainer, struct assay_string normalizer,
                                       bool *damaged)
{
    struct assay_string rest = normalizer;
    for (struct field field; take_field(&field, &rest, damaged);)
        if (field.number == NORMALIZER_CHARSMAP && field.bytes.size)
            return "a normalizer other than identity (precompiled_charsmap)";
    if (integer_in(normalizer, NORMALIZER_REMOVE_SPACES, 1, damaged))
        return "remove_extra_whitespaces = true";
    if (!integer_in(normalizer, NORMALIZER_ESCAPE_SPACES, 1, damaged))
        return "escape_whitespaces = false";
    if (integer_in(trainer, TRAINER_SPACE_AS_SUFFIX, 0, damaged))
        return "treat_whitespace_as_suffix = true";
    return NULL;
}

int assay_sentencepiece_read(struct assay_token_list *list, struct assay_sentencepiece *settings,
                             const char *path, struct assay_error *err)
{
    struct assay_buffer file = {0};
    if (assay_read_file(&file, path, ASSAY_MAX_PARSED_BYTES, err) != 0) {
        assay_buffer_free(&file);
        return -1;
    }
    struct assay_string rest = {file.data, file.size};
    size_t pieces = 0;
    bool damaged = false;
    struct assay_string trainer = {0}, normalizer = {0};
    for (struct field field; take_field(&field, &rest, &damaged);) {
        if (field.number == MODEL_PIECE)
            read_piece(list, pieces++, field.bytes, &damaged);
        if (field.number == MODEL_TRAINER)
            trainer = field.bytes;
        if (field.number == MODEL_NORMALIZER)
            normalizer = field.bytes;
    }
    const bool bpe = integer_in(trainer, TRAINER_MODEL_TYPE, 0, &damaged) == TRAINER_BPE;
    settings->space_prefix = integer_in(normalizer, NORMALIZER_DUMMY_PREFIX, 1, &damaged);
    settings->unsupported = unsupported_setting(trainer, normalizer, &damaged);
    assay_buffer_free(&file);
    if (damaged || pieces == 0)
        return assay_fail(err, "%s: damaged, or not a SentencePiece model", path);
    if (!bpe)
        return assay_fail(err, "%s: only SentencePiece models of the BPE kind are supported", path);
    return 0;
}
