/* A family of models is one value of general.architecture, and one row of engine/families.c. The
 * row is data: it says how the family departs from a plain transformer, whose layers have an RMS
 * norm before attention and another before a gated SiLU network, and no biases.
 * docs/families.md tells how to add one. */
#ifndef ASSAY_ENGINE_FAMILY_H
#define ASSAY_ENGINE_FAMILY_H

#include "base/memory.h"
#include "engine/roles.h"
#include "kernels/ops.h"

/* Most traits bring hyperparameters into use, with their keys in GGUF and in config.json. */
enum assay_trait {
    ASSAY_LAYER_NORM = 1 << 0,     /* rather than RMS norm */
    ASSAY_MULTIPLIERS = 1 << 1,    /* of the embedding, the residual, attention and the logits */
    ASSAY_OWN_EXPERT_DIM = 1 << 2, /* rather than the dense network's size */
    ASSAY_OWN_SHARED_DIM = 1 << 3, /* a shared expert, whose size has a key of its own */
    ASSAY_STATED_GATING = 1 << 4,  /* keys say how experts are picked, and from which layer on */
    ASSAY_DENSE_BESIDE_EXPERTS = 1 << 5,
    ASSAY_WINDOW = 1 << 6,         /* some layers have sliding-window attention (SWA) */
    ASSAY_OWN_SWA_ROPE = 1 << 7,   /* those layers have a RoPE base of their own, unscaled */
    ASSAY_UNEVEN_LAYERS = 1 << 8,  /* they have their own heads, and layers may share KV caches */
    ASSAY_LAYER_INPUTS = 1 << 9,   /* per-layer embeddings */
    ASSAY_SOFT_CAPPED = 1 << 10,   /* the logits */
    ASSAY_WHOLE_QK_NORM = 1 << 11, /* of all heads together, rather than of each */
    ASSAY_VALUE_NORM = 1 << 12,
    ASSAY_GATED_ATTENTION = 1 << 13,
    ASSAY_MROPE = 1 << 14,       /* multimodal RoPE, which on text is plain RoPE */
    ASSAY_LLAMA3_ROPE = 1 << 15, /* llama.cpp takes rope_freqs.weight, which holds that scaling */
    ASSAY_NO_GQA = 1 << 16,      /* llama.cpp needs a KV head for each head */
    ASSAY_HYBRID = 1 << 17,      /* some layers are recurrent; follows from the row's `recurrent` */
    ASSAY_PARTIAL_ROPE = 1 << 18,      /* a config may have RoPE rotate only a head's start */
    ASSAY_DEEPSTACK = 1 << 19,         /* images join its first layers; M-RoPE is as stated */
    ASSAY_OPTIONAL_MROPE = 1 << 20,    /* a file with M-RoPE's sections has that, in blocks */
    ASSAY_QUERY_TEMPERATURE = 1 << 21, /* queries grow with position; YaRN has more keys */
    ASSAY_LONG_ROPE = 1 << 22, /* divisors of the frequencies, for short and long contexts */
    ASSAY_UNSCALED_SWA_ROPE = 1 << 23,   /* sliding-window layers have the main RoPE, unscaled */
    ASSAY_IGNORED_WINDOW = 1 << 24,      /* files state a window, which llama.cpp does not apply */
    ASSAY_GROUPED_VALUE_HEADS = 1 << 25, /* a delta net's are side by side for each key head */
};

/* Where the norms of a layer's two sublayers are. */
enum assay_norm_placement {
    ASSAY_PRE_NORM,      /* x += f(norm(x)) */
    ASSAY_SANDWICH_NORM, /* x += post_norm(f(norm(x))) */
    ASSAY_POST_NORM,     /* x += post_norm(f(x)) */
};

/* A model class of Transformers that converts to a family. models/hf/ interprets it. */
struct assay_hf_class {
    const char *model_type, *name;
    const char *wrapper_type, *wrapper_name; /* of a multimodal model that holds it, or NULL */
    const char *defaults;                    /* JSON: what Transformers takes for absent settings */
    /* JSON, or NULL: settings that GGUF cannot hold, with the one number or flag that is accepted.
     * An absent or null setting is accepted too. */
    const char *fixed;
    /* The wrapper can hold several classes. The model_type in its text_config picks one, and the
     * first is the default. */
    bool shares_wrapper;
};

enum {
    ASSAY_MAX_HF_CLASSES = 4
};

struct assay_hparams;
struct assay_mixer;

struct assay_family {
    const char *name; /* general.architecture */
    /* The name of an earlier row, or NULL. This family has that one's traits too, and takes from it
     * every other member that is left zero here, but for `hf`. */
    const char *like;
    unsigned traits;

    const struct assay_mixer *mixer;     /* NULL in a row means attention */
    const struct assay_mixer *recurrent; /* the mixer of its recurrent layers, if it has any */
    /* Unless a key says otherwise, every layer of this many has full attention, and the layers
     * between are recurrent or have a sliding window. */
    size_t full_attention_period;
    enum assay_norm_placement norms;
    enum assay_rope_type {
        ASSAY_NO_ROPE,
        ASSAY_ROPE_ADJACENT, /* rotates pairs of neighbours; llama.cpp's NORM */
        ASSAY_ROPE_HALVES,   /* pairs the two halves of a head; llama.cpp's NEOX */
    } rope;
    size_t nope_period; /* if not 0, the last layer of every this many has no RoPE (NoPE) */

    enum assay_presence experts;      /* usually never */
    struct assay_gating gating;       /* unless keys state it */
    enum assay_activation activation; /* of its feed-forward networks */

    /* Whether its MTP layers are run (engine/mtp.h), and where they take the model's result. */
    enum assay_mtp_input {
        ASSAY_NO_MTP,
        ASSAY_MTP_AFTER_NORM, /* that of the head */
        ASSAY_MTP_BEFORE_NORM,
    } mtp;

    /* The tensors in which it departs from engine/roles.c, where no role has a bias. */
    struct assay_role_override {
        enum assay_presence weight, bias;
        const char *name;
    } has[ASSAY_ROLE_LIMIT];

    /* Sets the scales that follow from the sizes. NULL leaves the plain ones. */
    void (*set_scales)(struct assay_hparams *hparams);

    struct assay_hf_class hf[ASSAY_MAX_HF_CLASSES];
};

/* The rows, each completed from the one that it is like. The last has a NULL name. */
const struct assay_family *assay_families(void);

/* Fails with the list of the families that there are. */
const struct assay_family *assay_family_by_name(const char *name, struct assay_error *err);

static inline bool assay_is_nope_layer(const struct assay_family *family, size_t layer)
{
    return family->nope_period && (layer + 1) % family->nope_period == 0;
}

/* Adds to a refusal what can still be done with a model that assay cannot run. Returns -1. */
int assay_fail_unrunnable(struct assay_error *err);

/* The GGUF name of a role's weight or bias. `layer` matters only inside the layers. */
void assay_role_tensor_name(char out[64], const struct assay_family *family, enum assay_role role,
                            size_t layer, bool bias);

#endif
