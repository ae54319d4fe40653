/* Every flag, described once, and the parser that gives a command those it takes. */
#ifndef ASSAY_API_OPTIONS_H
#define ASSAY_API_OPTIONS_H

#include <stdint.h>
#include <stdio.h>

#include "base/text.h"

enum flag {
    FLAG_END, /* ends a command's list */
    FLAG_OUTPUT,
    FLAG_PLAN,
    FLAG_SLURM,
    FLAG_TASK,
    FLAG_TYPE,
    FLAG_PURE,
    FLAG_STRICT,
    FLAG_TENSOR_TYPE,
    FLAG_TENSOR_TYPE_FILE,
    FLAG_OUTPUT_TENSOR_TYPE,
    FLAG_TOKEN_EMBEDDING_TYPE,
    FLAG_LEAVE_OUTPUT_TENSOR,
    FLAG_RECIPE,
    FLAG_LIKE,
    FLAG_SIZE,
    FLAG_BPW,
    FLAG_IMATRIX,
    FLAG_CALIB,
    FLAG_CALIB_CHUNKS,
    FLAG_EFFORT,
    FLAG_MERGE,
    FLAG_SPLIT_MAX_SIZE,
    FLAG_SPLIT_MAX_TENSORS,
    FLAG_SET,
    FLAG_OVERRIDE_KV,
    FLAG_REMOVE,
    FLAG_CHAT_TEMPLATE,
    FLAG_METADATA,
    FLAG_IN_PLACE,
    FLAG_ALLOW_REQUANTIZE,
    FLAG_DRY_RUN,
    FLAG_TEXT,
    FLAG_TEXT_FIELD,
    FLAG_ENCODING,
    FLAG_RAW,
    FLAG_PARSE_SPECIAL,
    FLAG_CTX,
    FLAG_CHUNKS,
    FLAG_SHARD,
    FLAG_SCORE,
    FLAG_STRIDE,
    FLAG_KV,
    FLAG_KV_ROTATE,
    FLAG_KV_TAIL,
    FLAG_BASE_KV,
    FLAG_ACTIVATIONS,
    FLAG_UBATCH,
    FLAG_SEQUENCES,
    FLAG_OFF,
    FLAG_SAVE,
    FLAG_SAVE_LOGITS,
    FLAG_LOGITS,
    FLAG_LLAMA_CPP,
    FLAG_SWITCH,
    FLAG_MAX_KLD,
    FLAG_MAX_CHUNK_KLD,
    FLAG_MAX_PPL_RATIO,
    FLAG_REPORT,
    FLAG_BASELINE,
    FLAG_REPEAT,
    FLAG_THOROUGH,
    FLAG_TIMEOUT,
    FLAG_COREDUMP,
    FLAG_EVIDENCE,
    FLAG_REPLAY,
    FLAG_CASES,
    FLAG_LIST,
    FLAG_PROMPT,
    FLAG_TOKENS,
    FLAG_PROMPT_TOKENS,
    FLAG_DEPTH,
    FLAG_TEMPERATURE,
    FLAG_TOP_K,
    FLAG_IGNORE_EOS,
    FLAG_SHAPE,
    FLAG_FAMILY,
    FLAG_LAYERS,
    FLAG_WIDTH,
    FLAG_FFN,
    FLAG_HEADS,
    FLAG_KV_HEADS,
    FLAG_HEAD_SIZE,
    FLAG_EXPERTS,
    FLAG_EXPERTS_USED,
    FLAG_VOCAB,
    FLAG_OUTLIER,
    FLAG_SEED,
    FLAG_PRUNE,
    FLAG_OLDER_THAN,
    FLAG_DEVICE,
    FLAG_GPU_MEMORY,
    FLAG_THREADS,
    FLAG_JSON,
    FLAG_FORCE,
    FLAG_HELP,
    FLAG_LIMIT
};

struct flag_info {
    const char *name, *letter;
    const char *value; /* NULL for a switch */
    const char *help;
};

struct given {
    enum flag flag;
    const char *value;
};

/* Strings point into argv. */
struct arguments {
    const char *values[FLAG_LIMIT]; /* the last given: NULL if none, "" for a switch */
    struct given *flags;            /* all of them, in order */
    size_t flag_count;
    const char **positionals;
    size_t positional_count;
    size_t after_dashes; /* the last of those, which followed "--" */
};

/* Every command takes --threads, --json, --force and --help beside those in `allowed`. Free the
 * arguments even if this fails. */
int parse_arguments(struct arguments *args, int argc, char **argv, const enum flag *allowed,
                    struct assay_error *err);
void free_arguments(struct arguments *args);

/* Steps `*flag`, which starts as FLAG_END, through those that a command takes. False at the end. */
bool next_flag(enum flag *flag, const enum flag *allowed);

const struct flag_info *flag_info(enum flag flag);

/* "--output", for messages. */
const char *flag_name(enum flag flag);

/* Refuses a flag that names a text, a file or a type and is given twice, since one of the two would
 * be passed over. The command takes several of those in `lists`, which may be NULL. Of any other
 * setting, the last counts. */
int refuse_repeats(const struct arguments *args, const enum flag *lists, struct assay_error *err);

/* Refuses the first of `flags` that was given, saying that it does not go with `what`. */
int refuse_flags(const struct arguments *args, const enum flag *flags, const char *what,
                 struct assay_error *err);

const char *flag_text(const struct arguments *args, enum flag flag, const char *otherwise);

/* Leaves `*value` alone if the flag was not given. */
int flag_count(size_t *value, const struct arguments *args, enum flag flag, size_t least,
               size_t most, struct assay_error *err);

/* The same for one of its items. */
int parse_count(size_t *value, const char *text, enum flag flag, size_t least, size_t most,
                struct assay_error *err);

/* The same for any number. */
int flag_real(double *value, const struct arguments *args, enum flag flag, double least,
              double most, struct assay_error *err);

/* The same for a size: bytes, or a number with K, M, G or T (powers of 1000) or KiB, MiB, GiB or
 * TiB. */
int flag_bytes(uint64_t *value, const struct arguments *args, enum flag flag,
               struct assay_error *err);

int parse_bytes(uint64_t *value, const char *text, enum flag flag, struct assay_error *err);

/* Appends the comma-separated items of every use of `flag`, or else of `otherwise`, to `items`,
 * each with a terminator. */
int flag_list(struct assay_buffer *items, const struct arguments *args, enum flag flag,
              const char *otherwise, struct assay_error *err);

#endif
