/* The multimodal projector of a run's folder. Its record has `parts`, `type`, `bytes` and
 * `has_audio`, and the `weights` of the text model that it belongs to. */
#ifndef ASSAY_RUN_PROJECTOR_H
#define ASSAY_RUN_PROJECTOR_H

#include "run/state.h"

/* Writes the checkpoint's projector, unless the folder has it, and sets `run->projector`. One that
 * cannot be converted gets a note, and is no failure. */
int assay_run_make_projector(struct assay_run_state *run, struct assay_error *err);

#endif
