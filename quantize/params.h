/* What a quantize job is asked for. A file is a function of its source model and of one
 * `struct assay_quantize_params`; the rest of a request says where the work is done. */
#ifndef ASSAY_QUANTIZE_PARAMS_H
#define ASSAY_QUANTIZE_PARAMS_H

#include "base/json.h"
#include "datasets/texts.h"
#include "engine/activations.h"
#include "eval/llama_engine/settings.h"
#include "gguf/parts.h"
#include "kernels/backend.h"
#include "quantize/imatrix/imatrix.h"
#include "quantize/recipe.h"

/* The name of the calibration text that the model samples itself. */
#define ASSAY_OWN_TEXT "self"

enum assay_effort {
    ASSAY_DEFAULT_EFFORT, /* normal for a file that is calibrated, else fast */
    ASSAY_FAST,           /* each block is rounded alone, by an imatrix if there is one */
    ASSAY_NORMAL,         /* GPTQ; on a GPU, GPTAQ for a dense model */
    ASSAY_BEST,           /* AWQ-style scaling, GPTAQ, then distillation */
};

extern const char *const assay_effort_names[ASSAY_BEST + 1];

int assay_effort_parse(enum assay_effort *effort, const char *name, struct assay_error *err);

/* All that a file's bytes depend on, besides the source model. What it points to is borrowed.
 *
 * quantize/settings.h hashes the whole struct, so a new number or switch needs only its member
 * here. Padding would be hashed too, so the compiler is told to refuse it: a new member takes its
 * bytes from `unused`. A new pointer also needs a row in settings.c, to be hashed by content. */
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
struct assay_quantize_params {
    const struct assay_recipe *recipe; /* NULL in a request, which may be for several */
    const json_t *edits;               /* of the metadata (gguf/edits.h); or NULL */
    struct assay_split split;

    const struct assay_imatrix *imatrix; /* one that was given; or NULL */
    const char *imatrix_name;
    const char *calibration_text;   /* a path, a known text's name or ASSAY_OWN_TEXT; or NULL */
    struct assay_text_spec reading; /* how that text is read; its `name` is not used */
    size_t calibration_chunks;      /* 0 for the default */
    size_t context;                 /* tokens in a calibration chunk */
    uint64_t seed;                  /* for sampling the model's own text */
    const struct assay_llama_engine *engine; /* the build that calibrates; NULL for our engine */

    enum assay_effort effort;
    enum assay_activation_rounding activations; /* that the file will be run with */
    bool allow_requantize;
    bool strict;   /* refuse a plan that has a caveat */
    bool hadamard; /* rotate the matrices (rotation.h) */
    char unused[1];
    uint32_t joined_context; /* of the chunks that are joined for the statistics; 0 if none are */
};
#pragma GCC diagnostic pop

/* Which files a command calibrates. Each policy includes those before it. */
enum assay_calibration_policy {
    ASSAY_CALIBRATE_IF_ASKED,     /* by a text, chunks, an engine, a size or an effort above fast */
    ASSAY_CALIBRATE_IF_NEEDED,    /* by a type that is useless without an imatrix */
    ASSAY_CALIBRATE_BELOW_8_BITS, /* unless an imatrix or an effort was given */
};

/* What it points to is borrowed. */
struct assay_quantize_request {
    struct assay_quantize_params params;
    enum assay_calibration_policy policy;
    bool context_given;    /* params.context was asked for, so the chunks are not joined */
    bool imatrix_optional; /* even for the types that are useless without one */

    const char *path; /* a file; or a folder, where files get their conventional names */
    bool replace;
    bool dry_run;                  /* choose the types but write nothing; `path` is not used */
    bool with_recipes;             /* beside every file, and not only beside those of a size */
    struct assay_backend *backend; /* calibrates, and if it is a GPU encodes; or NULL */
};

#endif
