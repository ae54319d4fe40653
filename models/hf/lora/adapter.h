/* A PEFT adapter's tensors, as changes to the tensors of its base model. */
#ifndef ASSAY_MODELS_HF_LORA_ADAPTER_H
#define ASSAY_MODELS_HF_LORA_ADAPTER_H

#include "gguf/source.h"
#include "models/hf/names.h"
#include "models/hf/safetensors.h"

/* Adds scale * left * right to a matrix, as the base model stores that. */
struct assay_lora_update {
    size_t rows, cols, rank;
    double scale;
    float *left, *right; /* [rows][rank] and [rank][cols] */
};

/* An update of one stored tensor; or, if its rank is 0, a whole tensor to take that one's place. */
struct assay_lora_change {
    struct assay_destination to;
    const struct assay_stored *stored; /* the update's A, or the whole tensor */
    struct assay_lora_update update;
};

/* Start from {0}. */
struct assay_lora {
    struct assay_safetensors weights;
    struct assay_lora_change *changes;
    size_t count;
    size_t left_out;        /* changes to tensors that conversion leaves out */
    bool changes_projector; /* some of those are for images or sound */
    double alpha;
};

/* Reads the adapter in `folder`, whose base has `config`, and holds its updates in memory. Close it
 * even if this fails. */
int assay_lora_open(struct assay_lora *lora, const char *folder, const struct assay_config *config,
                    struct assay_error *err);
void assay_lora_close(struct assay_lora *lora);

/* Adds its files to those of `source`, and a caveat if anything is left out. */
void assay_lora_describe(struct assay_source *source, const struct assay_lora *lora,
                         const char *folder);

/* Whether it changes the embedding or the output head, which then cannot stay tied. */
bool assay_lora_unties(const struct assay_lora *lora);

/* Updates `count` values of one row, from number `first` of the matrix on. */
void assay_lora_apply(float *restrict x, const struct assay_lora_update *update, size_t first,
                      size_t count);

#endif
