/* The first step of byte-level BPE: cutting text into pieces by a named set of patterns, and
 * spelling bytes in the alphabet that tokens are stored in. */
#ifndef ASSAY_ENGINE_TOKENIZER_SPLITTER_H
#define ASSAY_ENGINE_TOKENIZER_SPLITTER_H

#include "base/text.h"

enum {
    ASSAY_MAX_PATTERNS = 6
};

/* Which pieces are not merged if they are tokens. */
enum assay_whole_pieces {
    ASSAY_WHOLE_NONE,
    ASSAY_WHOLE_NEWLINES,
    ASSAY_WHOLE_ALL, /* tokenizer.json's ignore_merges */
};

struct assay_split_scheme {
    /* The values of tokenizer.ggml.pre that mean it, up to a NULL. A converter writes the first. */
    const char *const *names;
    /* As tokenizer.json spells them. Each splits the pieces that the one before left. */
    const char *patterns[ASSAY_MAX_PATTERNS];
    enum assay_whole_pieces whole;
    bool characters; /* tokens are spelt as SentencePiece's, not in the byte alphabet */
    bool bos;        /* the default of add_bos_token */
    bool always_bos; /* whatever that key says */
    bool recent;     /* llama.cpp b9222 does not load it with this meaning */
    /* Where llama.cpp, and so the pattern above, departs from tokenizer.json: how that one's
     * starts. */
    const char *starts[ASSAY_MAX_PATTERNS];
};

/* Ends with NULL names. Of schemes that split alike, a converter takes the first. */
extern const struct assay_split_scheme assay_split_schemes[];

/* The pattern that a ByteLevel pre-tokenizer implies. */
extern const char assay_gpt2_pattern[];

/* Laguna's first pattern. Its matches are joined to the text after them, which the next pattern
 * cuts off again, so llama.cpp leaves them apart. */
extern const char assay_line_breaks_pattern[];

struct assay_splitter;

struct assay_splitter *assay_splitter_open(const char *name, struct assay_error *err);
void assay_splitter_close(struct assay_splitter *splitter);
const struct assay_split_scheme *assay_splitter_scheme(const struct assay_splitter *splitter);

/* Gives `take` each piece of `text`, which must be valid UTF-8, in order. */
int assay_split(const struct assay_splitter *splitter, struct assay_string text,
                void take(void *context, struct assay_string piece), void *context,
                struct assay_error *err);

/* Appends `bytes` in the byte alphabet, where a space is U+0120. */
void assay_append_byte_alphabet(struct assay_buffer *out, struct assay_string bytes);

/* The reverse. A character outside the alphabet is copied. */
void assay_append_from_byte_alphabet(struct assay_buffer *out, struct assay_string spelt);

#endif
