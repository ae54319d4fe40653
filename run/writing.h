/* Puts a run's finished files into its folder. One core takes longer to hash a file than all take
 * to write it, so a few files wait in the staging folder and are hashed side by side. A failure is
 * kept with its file. */
#ifndef ASSAY_RUN_WRITING_H
#define ASSAY_RUN_WRITING_H

#include "run/state.h"

/* Writes the file, and installs those that wait if there are enough. False if it was not written.
 */
bool assay_run_stage_file(struct assay_run_state *run, struct assay_run_file *file);

/* Hashes, installs and records the files that wait. */
void assay_run_install_files(struct assay_run_state *run);

#endif
