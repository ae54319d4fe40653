/* What a check of a llama.cpp build is asked to do. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_REQUEST_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_REQUEST_H

#include "engine/pass.h"
#include "eval/check/llama_cpp/llama.h"

enum {
    ASSAY_BUILD_CHUNKS = 32 /* the default number of chunks */
};

/* The caller owns everything that this points to. */
struct assay_build_check {
    /* If assay's engine cannot run the model, `model` is NULL and `no_model` says why. The build
     * then tokenizes the text, and replay alone judges it. */
    const struct assay_model *model;
    const char *no_model;
    const struct assay_chunks *chunks; /* needed only with a model */
    struct assay_backend *gpu;         /* or NULL, and the CPU judges every chunk */
    size_t baseline;                   /* chunks that give the floor; 0 for the default */
    enum assay_activation_rounding activations;
    bool activations_given; /* if not, the rounding of the build's busiest back end is used */
    struct assay_kv kv;
    size_t repeat;
    bool thorough;
    const char *evidence; /* the folder for saved graphs and reports */

    /* What is checked: either a build or a logits file. */
    const struct assay_llama *llama;
    struct assay_logits_file *file;
    const char *name;

    /* The build's scores against assay's engine, if the caller has them. They save one run of the
     * build, unless runs are to be repeated. */
    const struct assay_score *scores;
    /* If not NULL, the build is known to be worse than the one named here, and the check only has
     * to find where. */
    const char *better_build;
};

#endif
