/* The search for a layer that a llama.cpp build wires wrongly, though each of its operations is
 * right. Each layer of assay's engine starts from the build's own input, so no error accumulates
 * and a router's near-tie touches one token. A second pass, with llama.cpp's roundings, shows how
 * much error a correct layer has. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_LAYERS_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_LAYERS_H

#include "eval/check/llama_cpp/job.h"

struct assay_layer_verdict {
    bool is_known; /* false if the build does not show its layers' outputs, or crashed or hung */
    bool differs;  /* some layer does, by more than rounding explains */
    long layer;    /* the first that differs; -1 for the head */
    double error;  /* relative to what that layer adds to the residual */
    double kld;    /* of the chunk in this run; or else an estimate from the build's roundings */
    enum assay_cause crash_or_hang;
    char detail[160]; /* how it crashed or hung */
};

/* Runs the build on one chunk of the sweep. */
int assay_compare_layers(struct assay_layer_verdict *verdict, struct assay_build_job *job,
                         const struct assay_build_sweep *sweep, size_t chunk,
                         struct assay_error *err);

#endif
