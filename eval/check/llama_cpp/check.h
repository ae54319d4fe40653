/* The check of a llama.cpp build, or of a logits file that one wrote. KLD from our engine finds
 * suspects; the probe replays them, and some evaluations besides. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_CHECK_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_CHECK_H

#include "base/json.h"
#include "eval/check/llama_cpp/llama.h"
#include "eval/check/llama_cpp/scoring.h"

enum {
    ASSAY_BUILD_CHUNKS = 32 /* that a check takes unless it is told otherwise */
};

/* Everything is borrowed. */
struct assay_build_check {
    const struct assay_model *model; /* NULL if our engine cannot run it... */
    const char *no_model; /* ...and then why; the build tokenizes, and replay alone judges */
    const struct assay_chunks *chunks; /* with a model */
    struct assay_backend *gpu;         /* or NULL, and the CPU judges every chunk */
    size_t baseline;                   /* chunks that give the floor; 0 for the default */
    enum assay_activation_rounding activations;
    bool activations_given; /* else those of the back end that runs replace them */
    struct assay_kv kv;
    size_t repeat;
    bool thorough;
    const char *evidence; /* a folder */

    /* One of these. */
    const struct assay_llama *llama;
    struct assay_logits_file *file;
    const char *name;

    /* Of a build, against our own engine. They spare it a run, unless it is to be repeated. */
    const struct assay_score *scores;
    /* If not NULL, the build is known to be worse than this one, and the question is only where. */
    const char *better_build;
};

/* The result has the members of any check's, and `subject`. A crash or a hang is a finding. */
int assay_check_build(json_t **result, const struct assay_build_check *request,
                      struct assay_error *err);

/* Fails, naming the difference, unless `file` has these chunks and this vocabulary. */
int assay_logits_fit(const struct assay_logits_file *file, const struct assay_chunks *chunks,
                     size_t vocabulary, struct assay_error *err);

#endif
