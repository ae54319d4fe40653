/* The part of ROUTE that others use on the host. */
#ifndef ASSAY_KERNELS_CPU_ROUTING_H
#define ASSAY_KERNELS_CPU_ROUTING_H

#include "kernels/ops.h"

/* Fills `order` and `starts` from `expert`, all on the host. */
void assay_group_picks(const struct assay_routing *routing);

#endif
