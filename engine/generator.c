#include "engine/generator.h"

#include <xxhash.h>

#include "engine/decoder.h"
#include "engine/step.h"

struct generating {
    struct assay_generation *job;
    struct assay_sequence *sequences;
    struct assay_backend *backend;
    struct assay_decoder *decoder;
    struct assay_feed *feeds;
    struct assay_buffer logits;
};

static size_t length_of(const struct assay_sequence *sequence)
{
    return sequence->tokens.size / sizeof(int32_t);
}

/* `count` tokens of sequence `index`, from `position` on, for the cache `cache`. */
static struct assay_feed feed_of(const struct generating *state, size_t index, size_t cache,
                                 size_t position, size_t count)
{
    const int32_t *tokens = (const int32_t *)state->sequences[index].tokens.data;
    return (struct assay_feed){
        cache, {(int32_t)index, (int32_t)position}, tokens + position, count};
}

static int extend(struct assay_generation *job, struct assay_sequence *sequence,
                  const float *logits, size_t count, struct assay_error *err)
{
    sequence->checksum = XXH3_64bits_withSeed(logits, count * sizeof *logits, sequence->checksum);
    int32_t token = assay_sample(logits, count, job->sampling, &sequence->random);
    if (token < 0)
        return assay_fail_check(err,
                                "%s gives logits that are not finite at position %zu; assay check "
                                "finds where they arise",
                                job->model->source->name, length_of(sequence) - 1);
    assay_buffer_append(&sequence->tokens, &token, sizeof token);
    sequence->ended = !job->ignore_end && assay_token_ends(job->tokenizer, token);
    if (job->on_token)
        job->on_token(job->listener, sequence, token);
    return assay_buffer_check(&sequence->tokens, err);
}

/* Runs the first `count` feeds and, if they are to `choose`, gives each sequence its next token. */
static int run_step(struct generating *state, size_t count, bool choose, struct assay_error *err)
{
    struct assay_view logits;
    struct assay_origin origin;
    if (assay_decoder_step(&logits, &origin, state->decoder, state->feeds, count, err) != 0)
        return -1;
    if (!choose)
        return 0;
    size_t bytes = (count - 1) * logits.stride + logits.cols * sizeof(float);
    if (assay_buffer_resize(&state->logits, bytes, err) != 0 ||
        state->backend->download(state->backend, state->logits.data, logits.data, bytes, err) != 0)
        return -1;
    logits.data = state->logits.data;
    for (size_t i = 0; i < count; i++)
        if (extend(state->job, &state->sequences[origin.known[i].sequence],
                   assay_view_row(&logits, i), logits.cols, err) != 0)
            return -1;
    return 0;
}

static int run_group(struct generating *state, size_t first, size_t count, struct assay_error *err)
{
    struct assay_generation *job = state->job;
    double started = assay_now();
    for (size_t i = 0; i < count; i++)
        for (size_t position = 0, end = state->sequences[first + i].prompt_tokens; position < end;
             position += job->exec.ubatch) {
            state->feeds[0] =
                feed_of(state, first + i, i, position, assay_min(job->exec.ubatch, end - position));
            if (run_step(state, 1, position + job->exec.ubatch >= end, err) != 0)
                return -1;
        }
    job->prefill_seconds += assay_now() - started;

    started = assay_now();
    for (size_t made = 1, live = count; made < job->most_tokens && live; made++) {
        live = 0;
        for (size_t i = 0; i < count; i++)
            if (!state->sequences[first + i].ended)
                state->feeds[live++] =
                    feed_of(state, first + i, i, length_of(&state->sequences[first + i]) - 1, 1);
        if (live && run_step(state, live, true, err) != 0)
            return -1;
        job->decoded_tokens += live;
    }
    job->decode_seconds += assay_now() - started;
    return 0;
}

static size_t context_of(const struct assay_generation *job, const struct assay_sequence *sequence)
{
    return sequence->prompt_tokens + job->most_tokens - 1;
}

/* Takes `count` sequences from `first` on through one decoder. */
static int run_groups(struct generating *state, size_t first, size_t count, struct assay_error *err)
{
    const struct assay_generation *job = state->job;
    struct assay_decoder_plan plan = {.kv = job->kv,
                                      .sequences = assay_min(count, state->backend->vector_rows),
                                      .ubatch = job->exec.ubatch,
                                      .off = job->exec.off,
                                      .with_head = true,
                                      .activations = job->exec.activations};
    for (size_t i = 0; i < count; i++)
        plan.context = assay_max(plan.context, context_of(job, &state->sequences[first + i]));
    state->decoder = assay_decoder_open(job->model, state->backend, &plan, err);
    int status = state->decoder ? 0 : -1;
    for (size_t done = 0; status == 0 && done < count; done += plan.sequences)
        status = run_group(state, first + done, assay_min(plan.sequences, count - done), err);
    assay_decoder_close(state->decoder);
    return status;
}

/* How many of these sequences, from the first on, can share a decoder and keep their bits. */
static size_t count_agreeing(const struct assay_generation *job,
                             const struct assay_sequence *sequences, size_t count)
{
    size_t agreeing = 1;
    while (agreeing < count && assay_contexts_agree(job->model, context_of(job, sequences),
                                                    context_of(job, &sequences[agreeing])))
        agreeing++;
    return agreeing;
}

int assay_generate(struct assay_generation *job, struct assay_sequence *sequences, size_t count,
                   struct assay_backend *backend, struct assay_error *err)
{
    size_t longest = 0;
    for (size_t i = 0; i < count; i++) {
        sequences[i].prompt_tokens = length_of(&sequences[i]);
        sequences[i].random = job->seed;
        longest = assay_max(longest, context_of(job, &sequences[i]));
        if (sequences[i].prompt_tokens == 0)
            return assay_fail(err, "prompt %zu has no tokens", i + 1);
    }
    if (assay_pass_check(job->model, job->kv, longest, err) != 0)
        return -1;
    struct generating state = {.job = job,
                               .sequences = sequences,
                               .backend = backend,
                               .feeds =
                                   assay_alloc(backend->vector_rows, sizeof *state.feeds, err)};
    int status = state.feeds ? 0 : -1;
    for (size_t first = 0; status == 0 && first < count;) {
        const size_t together = count_agreeing(job, sequences + first, count - first);
        status = run_groups(&state, first, together, err);
        first += together;
    }
    assay_buffer_free(&state.logits);
    free(state.feeds);
    return status;
}
