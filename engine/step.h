/* What the forward pass is written with. A step is one stage's weights applied to one batch of
 * tokens. Its functions queue operations and return views of scratch memory, which last until the
 * next step begins. If memory runs out, the step remembers it and queues nothing more. */
#ifndef ASSAY_ENGINE_STEP_H
#define ASSAY_ENGINE_STEP_H

#include "engine/activations.h"
#include "engine/caches.h"
#include "engine/weights.h"

enum {
    ASSAY_MAX_SCRATCH = 128
};

/* The n-th request of each step gets the same area, so nothing is allocated after the first. */
struct assay_scratch {
    struct assay_area areas[ASSAY_MAX_SCRATCH];
    size_t bytes[ASSAY_MAX_SCRATCH]; /* that the last step has asked of each */
    size_t used;
};

void assay_scratch_release(struct assay_scratch *scratch, struct assay_backend *backend);

/* A hook that keeps the matmuls of a step for the quantizer. Their views last as its
 * scratch does. */
struct assay_tap {
    /* Nothing is queued up to the matmul of `after`, unless that is 0, nor past that of `last`. The
     * experts' down projection lasts until they are combined. */
    enum assay_role after, last;
    bool commits;    /* if the last adds to the residual stream, the wave keeps that */
    bool skips_last; /* only its input is wanted */
    bool shut;       /* operations are being skipped */
    struct assay_op matmuls[ASSAY_ROLE_LIMIT], combine;
};

/* Call it once the matmul of `role` is behind. */
static inline void assay_tap_pass(struct assay_tap *tap, enum assay_role role)
{
    if (role == tap->after || role == tap->last)
        tap->shut = role == tap->last;
}

struct assay_step {
    struct assay_backend *backend;
    const struct assay_hparams *hparams;
    const struct assay_hadamard *hadamard;
    const struct assay_weights *weights;
    struct assay_kv kv;
    size_t context; /* every position is under it */
    unsigned off;   /* switches */
    bool bf16;      /* as in an operation */
    enum assay_activation_rounding activations;
    struct assay_view angles[ASSAY_LAYER_ROPE_LIMIT]; /* by position; there are none for NoPE */
    /* The gains of the embedding's norm, or the taps that sum the keys of an indexer's block. */
    struct assay_view ones;

    /* The batch, in the back end's memory: a token and a position for each row, and the rows of
     * each sequence. */
    const int32_t *tokens, *positions;
    struct assay_sequences sequences;
    struct assay_origin origin;
    struct assay_view stream; /* its rows of the residual stream, with all that they carry */
    /* Rows of that table, as stored, and which of them is for each [token][head]. Without places,
     * they are in that order. */
    struct assay_view ngram_rows;
    const int32_t *ngram_places;

    /* This layer's persistent cache, and where each row goes in it. Without one, the batch must
     * hold whole sequences, and their keys and values are scratch, or carried along. */
    struct assay_view caches[ASSAY_CACHE_PARTS];
    const int32_t *slots;
    /* In either kind of cache, the row of each token's assay_kvarn_source. */
    const int32_t *kvarn_slots;
    /* The units of each layer's keys and values in an F8_E4M3 cache. */
    float cache_scales[ASSAY_MAX_LAYERS][2];

    struct assay_area angles_memory[ASSAY_LAYER_ROPE_LIMIT], ones_memory, decoded[2];
    struct assay_area piece; /* of a streamed stack, as it is stored */
    struct assay_scratch scratch;
    struct assay_area signs; /* of the Hadamard rotations, in F32 */
    struct assay_op last_matmul, last_rotation, last_rounding;
    struct assay_tap *tap; /* or NULL */
    bool failed;
    struct assay_error failure;
};

/* Whether a position gets the same bits under either context. The context chooses LongRoPE's
 * factors, and whether attention goes through an indexer. */
bool assay_contexts_agree(const struct assay_model *model, size_t one, size_t other);

/* For positions under `context`. Release the step even if this fails. */
int assay_step_open(struct assay_step *step, const struct assay_model *model,
                    struct assay_backend *backend, struct assay_kv kv, size_t context, unsigned off,
                    struct assay_error *err);

void assay_step_begin(struct assay_step *step);
int assay_step_end(const struct assay_step *step, struct assay_error *err);
void assay_step_release(struct assay_step *step);

/* Between two steps, gives back the memory that the next would take again. */
void assay_step_trim(struct assay_step *step);

/* False while operations are dropped. */
static inline bool assay_step_queues(const struct assay_step *step)
{
    return !step->failed && !(step->tap && step->tap->shut);
}

/* Whether operations that have no backward pass may be used. Such a pass has tensor cores off. */
static inline bool assay_step_fuses_rows(const struct assay_step *step)
{
    return !(step->off & (ASSAY_FUSION | ASSAY_TENSOR_CORES));
}

/* `view`, with its data in `area`. */
struct assay_view assay_step_place(struct assay_step *step, struct assay_area *area,
                                   struct assay_view view);

struct assay_view assay_scratch(struct assay_step *step, const struct assay_type *type, size_t rows,
                                size_t cols);

/* Scratch in the back end's matmul input type, with a guard against overflow if `guarded`. */
struct assay_view assay_scratch_matmul_input(struct assay_step *step, size_t rows, size_t cols,
                                             bool guarded);

void assay_step_run(struct assay_step *step, struct assay_op op);

/* Runs a MATMUL or an EXPERTS by the matrix `role`. The input is first rotated if the matrix is,
 * and rounded if the step's activations are. A stored weight that no kernel takes as it is stored
 * is first decoded. */
void assay_step_multiply(struct assay_step *step, struct assay_op op, enum assay_role role);

/* The matmul input `in`, in the basis that the matrix `role` is stored in (engine/hadamard.h). */
struct assay_view assay_rotate_for(struct assay_step *step, enum assay_role role,
                                   struct assay_view in);

/* The matmul input `in`, rounded. It is `in` itself if that would change nothing. */
struct assay_view assay_round_matmul_input(struct assay_step *step, const char *name,
                                           struct assay_view in, enum assay_rounding rounding);

/* out (+)= in */
void assay_copy_rows(struct assay_step *step, const char *name, struct assay_view out,
                     struct assay_view in, bool accumulate);

bool assay_has(const struct assay_step *step, enum assay_role role);

const struct assay_layer *assay_this_layer(const struct assay_step *step);

/* `view` with no gaps between rows, for a view that is still to be written. */
struct assay_view assay_contiguous(struct assay_view view);

/* The values of a contiguous view as rows of `cols`. */
struct assay_view assay_reshaped(struct assay_view view, size_t cols);

/* x (+)= scale * table[indices] */
void assay_look_up(struct assay_step *step, struct assay_view x, enum assay_role table,
                   const int32_t *indices, float scale, bool accumulate);

/* The family's kind of norm: as a matmul input, or into or onto the F32 `out`. */
struct assay_view assay_norm(struct assay_step *step, enum assay_role role, struct assay_view x);
void assay_norm_into(struct assay_step *step, struct assay_view out, enum assay_role role,
                     struct assay_view x, bool accumulate);

/* An RMS norm of each of a row's `groups` equal parts, with gains for the whole row or a row of
 * them for each. In F32. */
struct assay_view assay_norm_groups(struct assay_step *step, enum assay_role role,
                                    struct assay_view x, size_t groups);

/* The same, as a matmul input. */
struct assay_view assay_norm_groups_for_matmul(struct assay_step *step, enum assay_role role,
                                               struct assay_view x, size_t groups);

/* scale * (in W^T + bias), in F32: returned, written to `out`, or added to `x`. */
struct assay_view assay_project(struct assay_step *step, enum assay_role role, struct assay_view in,
                                float scale);
void assay_project_into(struct assay_step *step, struct assay_view out, enum assay_role role,
                        struct assay_view in);
void assay_project_onto(struct assay_step *step, struct assay_view x, enum assay_role role,
                        struct assay_view in, float scale);

/* Projects each of the routing's picks by its matrix of the stack `role`. `out` may be absent. */
struct assay_view assay_project_picks(struct assay_step *step, struct assay_view out,
                                      enum assay_role role, struct assay_view in,
                                      struct assay_routing routing);

/* The causal convolution of `in` by the kernel `role` and its bias, and then the activation.
 * `state` is absent if the layer has no persistent cache. */
void assay_convolve(struct assay_step *step, struct assay_view out, enum assay_role role,
                    struct assay_view in, struct assay_view state,
                    enum assay_activation activation);

/* The operation that caps `logits` in place. */
struct assay_op assay_capping(struct assay_view logits, float cap);

/* activation(in) * factor, as a matmul input. `factor` may be absent. */
struct assay_view assay_activate(struct assay_step *step, const char *name,
                                 enum assay_activation activation, struct assay_view in,
                                 struct assay_view factor);

/* The same, for an activation with settings. `op` is an ACTIVATE without its kind and `out`. */
struct assay_view assay_run_activation(struct assay_step *step, struct assay_op op);

/* The F32 `in` as a matmul input. */
static inline struct assay_view assay_as_matmul_input(struct assay_step *step, const char *name,
                                                      struct assay_view in)
{
    return assay_activate(step, name, ASSAY_IDENTITY, in, (struct assay_view){0});
}

/* What a network gives its down projection, as a matmul input: activation(in gate^T) * (in up^T),
 * or activation(in up^T) if it lacks the matrix `gate`. `routing` is zeros unless the network is a
 * stack of experts. */
struct assay_view assay_ffn_inner(struct assay_step *step, enum assay_role gate,
                                  struct assay_view in, struct assay_routing routing);

/* The rest prepares a matmul's operands, for code that fuses matmuls. */

enum assay_rounding assay_step_rounding(const struct assay_step *step, enum assay_role role);

bool assay_step_rotates(const struct assay_step *step, enum assay_role role);

bool assay_step_has_kernel(const struct assay_step *step, struct assay_op op);

/* Several matrices in a row often take the same input. */
struct assay_view assay_step_input(struct assay_step *step, enum assay_role role,
                                   struct assay_view in);

/* The matrix `role` as a matmul of many rows takes it. If it is still in its stored type, it is
 * decoded to area `which`. */
struct assay_view assay_step_decoded(struct assay_step *step, enum assay_role role, size_t which);

#endif
