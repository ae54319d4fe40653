/* Saves a measurement as a run: not its logits, but the head and that head's input at each scored
 * position, exactly as the back end had them. */
#ifndef ASSAY_EVAL_SAVED_RUN_WRITER_H
#define ASSAY_EVAL_SAVED_RUN_WRITER_H

#include "base/json.h"
#include "engine/model.h"
#include "eval/tile.h"

/* `about` is stored with it: an object with the run's `build`, `settings` and `subject`. The
 * model is read in the background, and must outlive the writer. */
struct assay_recorder *assay_saved_run_writer_open(const char *path, bool replace,
                                                   const struct assay_model *model,
                                                   const struct assay_chunks *chunks, json_t *about,
                                                   struct assay_error *err);

/* Adds a member to what such a writer stores, before it commits. It takes `value` over. */
void assay_saved_run_writer_set(struct assay_recorder *writer, const char *name, json_t *value);

#endif
