/* An importance matrix: for each column of each weight matrix, the sum over a text of the square of
 * the value that multiplies it. Stacked experts have one vector of sums each. */
#ifndef ASSAY_QUANTIZE_IMATRIX_IMATRIX_H
#define ASSAY_QUANTIZE_IMATRIX_IMATRIX_H

#include "gguf/source.h"
#include "quantize/stand_ins.h"

struct assay_importance {
    char name[ASSAY_NAME_BYTES]; /* of the weight tensor */
    size_t cols, matrices;
    float *sums;   /* [matrices][cols] */
    float *counts; /* [matrices]: tokens seen */
};

/* Start from {0}. */
struct assay_imatrix {
    struct assay_importance *entries;
    size_t count, capacity;
    struct assay_map by_name;
    struct assay_key datasets; /* the names of the texts */
    size_t chunk_count, chunk_size;
};

void assay_imatrix_free(struct assay_imatrix *imatrix);

/* NULL if absent. */
const struct assay_importance *assay_imatrix_find(const struct assay_imatrix *imatrix,
                                                  const char *name);

/* The entry of that name, whatever its size; or else one of `values` sums for a tensor that has
 * that relation to it; or NULL. */
const struct assay_importance *assay_imatrix_serving(const struct assay_imatrix *imatrix,
                                                     const char *name, size_t values,
                                                     enum assay_relation relation);

/* Adds to the entry of that name, which is made if need be. Sums and counts must be finite and not
 * negative, and an existing entry must have as many sums. */
int assay_imatrix_add(struct assay_imatrix *imatrix, const struct assay_importance *entry,
                      struct assay_error *err);

/* Adds all of `other`. Each entry of the result counts both texts, however the two join tensors. */
int assay_imatrix_merge(struct assay_imatrix *imatrix, const struct assay_imatrix *other,
                        struct assay_error *err);

/* Records a text, by the last part of its path alone. */
void assay_imatrix_add_dataset(struct assay_imatrix *imatrix, struct assay_string path);

/* Fills the weights that an encoder takes for matrix number `matrix` of a tensor with rows of
 * `cols`. False if the entry knows nothing of that matrix, as of an expert that saw no token. */
bool assay_importance_weights(float *out, const struct assay_importance *entry, size_t matrix,
                              size_t cols);

/* How many of an entry's matrices saw a token. */
size_t assay_importance_seen(const struct assay_importance *entry);

#endif
