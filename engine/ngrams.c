#include "engine/ngrams.h"

#include <math.h>

/* An n-gram does not reach back past the end of a text, or the start of the sequence. That end's
 * token stands for all that is missing. */
void assay_list_ngram_rows(int32_t *rows, const struct assay_ngram_hparams *ngram,
                           const int32_t *tokens, size_t first, size_t count)
{
    for (size_t position = first; position < first + count; position++) {
        uint64_t hash = (uint64_t)tokens[position] * ngram->multipliers[0];
        bool is_cut = false;
        for (size_t back = 1, head = 0; back < ngram->size; back++) {
            is_cut = is_cut || back > position || (size_t)tokens[position - back] == ngram->eos;
            const uint64_t token = is_cut ? ngram->eos : (uint64_t)tokens[position - back];
            hash ^= token * ngram->multipliers[back];
            for (; head < back * ngram->heads_per_size; head++)
                *rows++ = (int32_t)(ngram->offsets[head] + hash % ngram->row_counts[head]);
        }
    }
}

void assay_embed_ngrams(struct assay_step *step)
{
    const struct assay_ngram_hparams *ngram = &step->hparams->ngram;
    const struct assay_view kept = assay_inputs_in(step->stream, step->hparams),
                            embedded = assay_contiguous(
                                assay_scratch(step, kept.type, kept.rows, kept.cols));
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_GATHER,
                                           .name = assay_roles[ASSAY_NGRAM_EMBD].name,
                                           .out = assay_reshaped(embedded, ngram->head_dim),
                                           .in = step->ngram_rows,
                                           .indices = step->ngram_places,
                                           .scale = 1});
    assay_copy_rows(step, "ngram_embedding", kept, embedded, false);
}

/* The embedding's value for each stream, gated by how well its key for that stream matches. */
static struct assay_view gated_values(struct assay_step *step, struct assay_view x)
{
    const size_t streams = step->hparams->hc.streams;
    const struct assay_view in =
        assay_as_matmul_input(step, "ngram_input", assay_inputs_in(step->stream, step->hparams));
    const struct assay_view keys = assay_project(step, ASSAY_NGRAM_KEY, in, 1);
    const struct assay_view value = assay_project(step, ASSAY_NGRAM_VALUE, in, 1);
    struct assay_op scores = {
        .kind = ASSAY_OP_DOTS, .name = "ngram_scores", .scale = 1 / sqrtf((float)value.cols)};
    scores.in = assay_norm_groups(step, ASSAY_NGRAM_KEY_NORM, keys, streams);
    scores.factor = assay_norm_groups(step, ASSAY_NGRAM_QUERY_NORM, x, streams);
    scores.out = assay_scratch(step, x.type, x.rows, streams);
    assay_step_run(step, scores);
    const struct assay_view gated = assay_scratch(step, x.type, x.rows, x.cols);
    assay_step_run(step, (struct assay_op){.kind = ASSAY_OP_INJECT,
                                           .name = "ngram_gate",
                                           .out = gated,
                                           .in = value,
                                           .factor = scores.out,
                                           .scale = 1,
                                           .signed_root = true});
    return gated;
}

void assay_add_ngrams(struct assay_step *step, struct assay_view x)
{
    const struct assay_view gated = gated_values(step, x);
    struct assay_op convolution = {.kind = ASSAY_OP_CONVOLVE,
                                   .name = assay_roles[ASSAY_NGRAM_CONV].name,
                                   .weight = step->weights->weights[ASSAY_NGRAM_CONV],
                                   .state = step->caches[ASSAY_SIDE_CONV_STATE],
                                   .sequences = step->sequences,
                                   .dilation = step->hparams->ngram.size,
                                   .activation = ASSAY_SILU};
    convolution.in =
        assay_norm_groups(step, ASSAY_NGRAM_CONV_NORM, gated, step->hparams->hc.streams);
    convolution.out = assay_scratch(step, x.type, x.rows, x.cols);
    assay_step_run(step, convolution);
    assay_copy_rows(step, "ngram_values", x, gated, true);
    assay_copy_rows(step, "ngram_context", x, convolution.out, true);
}
