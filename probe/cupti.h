/* The names of CUDA kernels, from CUPTI's callbacks on the driver. They see cuBLAS's too. */
#ifndef ASSAY_PROBE_CUPTI_H
#define ASSAY_PROBE_CUPTI_H

/* Loads CUPTI, once. From then on the page's site gets the kernels that a range launches. If it
 * cannot be had, the page says why. */
void probe_start_cupti(void);

#endif
