/* Builds a saved graph in this build's ggml, and inspects it as a split of a model would be. */
#ifndef ASSAY_PROBE_RERUN_H
#define ASSAY_PROBE_RERUN_H

/* The graph is on the data descriptor, and assay has validated it. Gives up if the build lacks its
 * back end, one of its operations or one of its types. */
void probe_rerun(void);

#endif
