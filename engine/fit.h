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

/* Bytes: for a wave of one tile, and for each token more. */
struct assay_needs {
    size_t first_tile, each_row;
};

/* The search of assay_fit, for any work. Set the first four members. */
struct assay_limit_search {
    /* With the back end's present limits, under which a tile has `rows`. */
    int (*find_needs)(struct assay_needs *needs, const void *work,
                      const struct assay_backend *backend, size_t rows, struct assay_error *err);
    const void *work;
    struct assay_batch_limits best;
    size_t context;

    double loss; /* roughly the share of the time that the limits cost; infinite if none fit */
    size_t least_bytes; /* that would do, if none fit */
};

/* Sets the limits of a back end whose memory is limited. */
int assay_search_limits(struct assay_limit_search *search, struct assay_backend *backend,
                        struct assay_error *err);

int assay_fail_to_fit(const struct assay_backend *backend, size_t least_bytes,
                      struct assay_error *err);

/* What each token of a wave takes. */
size_t assay_wave_row_bytes(const struct assay_model *model, struct assay_kv kv);

/* The memory that a decoder takes at its peak, when each step has one token of every sequence. */
int assay_decoder_bytes(size_t *bytes, const struct assay_model *model,
                        const struct assay_backend *backend, const struct assay_decoder_plan *plan,
                        struct assay_error *err);

/* Half of the machine's memory. The rest is left to the page cache and to other programs. */
size_t assay_spare_host_memory(void);

/* What the back end may still take. */
size_t assay_free_memory(const struct assay_backend *backend);

#endif
