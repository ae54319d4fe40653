/* The first step of byte-level BPE: cutting text into pieces by a named set of patterns, and
 * spelling bytes in the alphabet that tokens are stored in. */
#ifndef ASSAY_ENGINE_TOKENIZER_SPLITTER_H
#define ASSAY_ENGINE_TOKENIZER_SPLITTER_H

#include "base/text.h"

enum {
    ASSAY_MAX_PATTERNS = 6
};

struct assay_split_scheme {
    const char *name; /* the value of tokenizer.ggml.pre */
    /* As tokenizer.json spells them. Each splits the pieces that the one before left. */
    const char *patterns[ASSAY_MAX_PATTERNS];
    bool whole_pieces; /* a piece that is a token is not merged */
    bool bos;          /* the default of add_bos_token */
    /* Where llama.cpp, and so the pattern above, departs from tokenizer.json: how that one's
     * starts. */
    const char *starts[ASSAY_MAX_PATTERNS];
    bool maybe_whole; /* and it may take whole pieces, since merging gives the same */
};

/* Ends with a NULL name. Of schemes that behave alike, a converter takes the first. */
extern const struct assay_split_scheme assay_split_schemes[];

/* The pattern that a ByteLevel pre-tokenizer implies. */
extern const char assay_gpt2_pattern[];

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
