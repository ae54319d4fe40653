/* The names of the switches in ops.h. */
#ifndef ASSAY_KERNELS_SWITCHES_H
#define ASSAY_KERNELS_SWITCHES_H

#include "base/error.h"
#include "kernels/ops.h"

/* In the order of their bits. Ends with NULL. */
extern const char *const assay_switch_names[];

/* Adds the switch `name`, or every one for "all", to `*set`. */
int assay_switch_parse(unsigned *set, const char *name, struct assay_error *err);

/* "flash,graphs". Returns `out`. */
char *assay_switches_text(char out[96], unsigned set);

#endif
