/* Reverse-mode differentiation. A tape records the operations that a back end runs, and then runs
 * their backward kernels from the last to the first.
 *
 * A gradient belongs to a place in memory: the caller says which memory has one, and where it is
 * kept. An operation may overwrite what an earlier one used, as those on the residual stream do, so
 * the tape saves such values, and puts them back on the way. */
#ifndef ASSAY_KERNELS_TAPE_H
#define ASSAY_KERNELS_TAPE_H

#include "kernels/area.h"

/* Areas that are handed out in turn, so the n-th request after each restart gets the same one. */
struct assay_area_list {
    struct assay_buffer areas;
    size_t used;
};

/* Some operations, and the values that they overwrote. Start from zeros. */
struct assay_recording {
    struct assay_buffer entries;
    struct assay_area_list saved;
};

/* Start from zeros, but for `backend`. */
struct assay_tape {
    struct assay_backend *backend;
    struct assay_recording recording;
    struct assay_buffer regions;
    struct assay_area_list gradients;
};

/* Forgets all operations and gradients, and records until assay_tape_stop. The back end must have
 * no observer, and its activations must be F32. */
void assay_tape_start(struct assay_tape *tape);
void assay_tape_stop(struct assay_tape *tape);

/* Exchanges the tape's recording for `other`, and forgets all gradients. */
void assay_tape_swap(struct assay_tape *tape, struct assay_recording *other);

/* Gives `bytes` of activations a gradient that is laid out as they are: the one in `gradient` or,
 * if that is NULL, a new one of zeros. */
void assay_tape_add_activations(struct assay_tape *tape, void *values, size_t bytes,
                                void *gradient);

/* Gives a weight of any type a gradient of zeros, in F32. */
void assay_tape_add_weight(struct assay_tape *tape, struct assay_view weight);

/* Absent if those values have none. A gradient of the tape's own lasts until the next start. */
struct assay_view assay_tape_gradient(struct assay_tape *tape, struct assay_view values);

/* Takes the gradients of what the operations left, and adds to those of all that they read. */
void assay_tape_reverse(struct assay_tape *tape);

void assay_tape_release(struct assay_tape *tape);
void assay_recording_release(struct assay_recording *recording, struct assay_backend *backend);

#endif
