/* Fitting an evaluation into a device's memory, by the size of its waves and tiles. */
#ifndef ASSAY_ENGINE_FIT_H
#define ASSAY_ENGINE_FIT_H

#include "engine/decoder.h"
#include "engine/pass.h"

/* A pass that will be open; or, with no model, a head alone. */
struct assay_memory_request {
    const struct assay_model *model;
    struct assay_kv kv;
    struct assay_exec_options exec;
    struct assay_view head; /* as it is stored */
    enum assay_drafting {
        ASSAY_NO_DRAFTS,
        ASSAY_DRAFTS_IN_PLACE, /* the pass goes on through the MTP layer, if there is one */
        ASSAY_DRAFTS_BESIDE,   /* a second pass does */
    } drafting;
    bool takes_turns; /* of the requests with this set, only one is open at a time */
    bool may_grow;    /* tiles and waves may pass the back end's `best`, for a model's experts */
};

/* Sets the back end's batch limits to the quickest that leave room for all the requests, or fails
 * with what the slowest would need. Call it before their passes are opened. */
int assay_fit(struct assay_backend *backend, const struct assay_memory_request *requests,
              size_t count, size_t context, struct assay_error *err);

/* What each token of a wave takes. */
size_t assay_wave_row_bytes(const struct assay_model *model, struct assay_kv kv);

/* The memory that a decoder takes at its peak, when each step has one token of every sequence. */
int assay_decoder_bytes(size_t *bytes, const struct assay_model *model,
                        const struct assay_backend *backend, const struct assay_decoder_plan *plan,
                        struct assay_error *err);

/* What the back end may still take. The CPU leaves half of the machine's memory to the page cache
 * and to other programs. */
size_t assay_free_memory(const struct assay_backend *backend);

#endif
