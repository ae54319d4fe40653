/* A role is what a tensor is for. The table gives each role's GGUF name and its shape, and says
 * which models have it. */
#ifndef ASSAY_ENGINE_ROLES_H
#define ASSAY_ENGINE_ROLES_H

#include <stdbool.h>

/* A role has a weight and may have a bias. Matrices are in the order of their matmuls, each
 * network has its gate, up and down in a row, and a joined matrix comes before those within it. */
enum assay_role {
    ASSAY_TOKEN_EMBD,
    ASSAY_POSITION_EMBD,
    ASSAY_INPUTS_EMBD,
    ASSAY_INPUTS_PROJECTION,
    ASSAY_INPUTS_NORM,
    ASSAY_NGRAM_EMBD,

    ASSAY_MTP_EMBD,
    ASSAY_MTP_EMBD_NORM,
    ASSAY_MTP_HIDDEN_NORM,
    ASSAY_MTP_PROJECTION,
    ASSAY_MTP_OUTPUT_NORM,
    ASSAY_MTP_HC_OUTPUT_NORM,
    ASSAY_MTP_HC_OUTPUT_DOWN,
    ASSAY_MTP_HC_OUTPUT_UP,
    ASSAY_MTP_OUTPUT,

    ASSAY_NGRAM_KEY,
    ASSAY_NGRAM_VALUE,
    ASSAY_NGRAM_KEY_NORM,
    ASSAY_NGRAM_QUERY_NORM,
    ASSAY_NGRAM_CONV_NORM,
    ASSAY_NGRAM_CONV,

    ASSAY_HC_ATTN_NORM,
    ASSAY_HC_ATTN_DOWN_INJECT,
    ASSAY_HC_ATTN_DOWN,
    ASSAY_HC_ATTN_INJECT,
    ASSAY_HC_ATTN_UP,

    ASSAY_ATTN_NORM,
    ASSAY_DELTA_QKV_GATE,
    ASSAY_DELTA_QKV,
    ASSAY_DELTA_GATE,
    ASSAY_DELTA_BETA_ALPHA,
    ASSAY_DELTA_ALPHA,
    ASSAY_DELTA_BETA,
    ASSAY_DELTA_GROUPED_BETA_ALPHA,
    ASSAY_DELTA_CONV,
    ASSAY_DELTA_A,
    ASSAY_DELTA_DT_BIAS,
    ASSAY_DELTA_NORM,
    ASSAY_DELTA_OUTPUT,

    ASSAY_SHORT_CONV_INPUT,
    ASSAY_SHORT_CONV_KERNEL,
    ASSAY_SHORT_CONV_OUTPUT,

    ASSAY_MAMBA_INPUT,
    ASSAY_MAMBA_CONV,
    ASSAY_MAMBA_DT_BIAS,
    ASSAY_MAMBA_A,
    ASSAY_MAMBA_D,
    ASSAY_MAMBA_NORM,
    ASSAY_MAMBA_OUTPUT,

    ASSAY_INDEXER_K,
    ASSAY_INDEXER_HEAD_WEIGHTS,
    ASSAY_MLA_KV_A,
    ASSAY_MLA_Q_A,
    ASSAY_MLA_Q_A_NORM,
    ASSAY_MLA_Q_B,
    ASSAY_INDEXER_Q,
    ASSAY_INDEXER_K_NORM,
    ASSAY_BLOCK_INDEXER_Q,
    ASSAY_BLOCK_INDEXER_K,
    ASSAY_BLOCK_INDEXER_Q_NORM,
    ASSAY_BLOCK_INDEXER_K_NORM,
    ASSAY_ATTN_QKV,
    ASSAY_ATTN_Q,
    ASSAY_ATTN_K,
    ASSAY_ATTN_V,
    ASSAY_ATTN_GATE,
    ASSAY_KDA_BETA,
    ASSAY_KDA_DECAY_DOWN,
    ASSAY_KDA_GATE_DOWN,
    ASSAY_KDA_DECAY_UP,
    ASSAY_KDA_GATE_UP,
    ASSAY_KDA_Q_CONV,
    ASSAY_KDA_K_CONV,
    ASSAY_KDA_V_CONV,
    ASSAY_KDA_A,
    ASSAY_KDA_DT_BIAS,
    ASSAY_KDA_NORM,
    ASSAY_VALUE_ROUTER,
    ASSAY_VALUE_ROUTER_BIAS,
    ASSAY_ATTN_V_EXPERTS,
    ASSAY_ATTN_Q_NORM,
    ASSAY_ATTN_K_NORM,
    ASSAY_MLA_KV_A_NORM,
    ASSAY_MLA_KV_B,
    ASSAY_MLA_K_B,
    ASSAY_MLA_V_B,
    ASSAY_ATTN_SINKS,
    ASSAY_ATTN_OUTPUT,
    ASSAY_POST_ATTN_NORM,

    ASSAY_HC_FFN_NORM,
    ASSAY_HC_FFN_DOWN_INJECT,
    ASSAY_HC_FFN_DOWN,
    ASSAY_HC_FFN_INJECT,
    ASSAY_HC_FFN_UP,

    ASSAY_FFN_NORM,
    ASSAY_FFN_GATE_UP,
    ASSAY_FFN_GATE,
    ASSAY_FFN_UP,
    ASSAY_FFN_DOWN,
    ASSAY_POST_DENSE_NORM,
    ASSAY_ROUTER_NORM,
    ASSAY_FFN_ROUTER,
    ASSAY_ROUTER_BIAS,
    ASSAY_EXPERTS_NORM,
    ASSAY_LATENT_DOWN,
    ASSAY_FFN_GATE_UP_EXPERTS,
    ASSAY_FFN_GATE_EXPERTS,
    ASSAY_FFN_UP_EXPERTS,
    ASSAY_FFN_DOWN_EXPERTS,
    ASSAY_EXPERT_GAINS,
    ASSAY_LATENT_UP,
    ASSAY_POST_EXPERTS_NORM,
    ASSAY_SHARED_GATE,
    ASSAY_SHARED_UP,
    ASSAY_SHARED_DOWN,
    ASSAY_SHARED_ROUTER,
    ASSAY_POST_FFN_NORM,

    ASSAY_INPUT_GATE,
    ASSAY_INPUT_OUTPUT,
    ASSAY_POST_INPUT_NORM,
    ASSAY_LAYER_SCALE,

    ASSAY_OUTPUT_NORM,
    ASSAY_HC_OUTPUT_NORM,
    ASSAY_HC_OUTPUT_DOWN,
    ASSAY_HC_OUTPUT_UP,
    ASSAY_OUTPUT,
    ASSAY_ROLE_LIMIT
};

/* The sizes that tensors are measured in. Some differ from layer to layer. */
enum assay_dim {
    ASSAY_ONE,
    ASSAY_HIDDEN_DIM,
    ASSAY_TWICE_HIDDEN_DIM,
    ASSAY_THRICE_HIDDEN_DIM,
    ASSAY_FFN_DIM,
    ASSAY_FFN_GATE_UP_DIM,
    ASSAY_HEADS,
    ASSAY_QUERY_DIM, /* with their gates, if they have any */
    ASSAY_KEY_DIM,
    ASSAY_QKV_DIM,
    ASSAY_QUERY_NORM_DIM,
    ASSAY_KEY_NORM_DIM,
    ASSAY_ATTENDED_DIM,
    ASSAY_ATTN_GATE_DIM,
    ASSAY_VALUE_EXPERT_COUNT,
    ASSAY_VOCABULARY,
    ASSAY_CONTEXT,
    ASSAY_EXPERTS,
    ASSAY_EXPERT_DIM,
    ASSAY_EXPERT_GATE_UP_DIM,
    ASSAY_EXPERT_OUTER_DIM, /* of an expert's input and result */
    ASSAY_SHARED_DIM,
    ASSAY_LAYER_INPUT_DIM,
    ASSAY_ALL_LAYER_INPUTS_DIM,
    ASSAY_QUERY_RANK,
    ASSAY_KV_RANK,
    ASSAY_LATENT_DIM,
    ASSAY_NOPE_DIMS,
    ASSAY_VALUE_DIM,
    ASSAY_EXPANDED_DIM,
    ASSAY_INDEXER_HEADS,
    ASSAY_INDEXER_HEAD_DIM,
    ASSAY_INDEXER_QUERY_DIM,
    ASSAY_DELTA_HEAD_DIM,
    ASSAY_DELTA_HEADS,
    ASSAY_TWICE_DELTA_HEADS,
    ASSAY_DELTA_INNER_DIM,
    ASSAY_DELTA_QKV_DIM,
    ASSAY_DELTA_QKV_GATE_DIM,
    ASSAY_MAMBA_HEADS,
    ASSAY_MAMBA_GROUPS,
    ASSAY_MAMBA_GROUP_DIM,
    ASSAY_MAMBA_INNER_DIM,
    ASSAY_MAMBA_CONV_DIM,
    ASSAY_MAMBA_INPUT_DIM,
    ASSAY_CONV_KERNEL,
    ASSAY_STREAMS,
    ASSAY_ALL_STREAMS_DIM,
    ASSAY_HC_RANK,
    ASSAY_HC_RANK_AND_STREAMS,
    ASSAY_NGRAM_HEAD_DIM,
    ASSAY_NGRAM_ROWS,
    ASSAY_NGRAM_CONV_KERNEL,
    ASSAY_DIM_LIMIT
};

/* Roles that come and go together. The table of layers says which groups each layer has. */
enum assay_role_group {
    ASSAY_OF_EVERY_MODEL = 0,
    ASSAY_OF_POST_NORMS = 1 << 0,
    ASSAY_OF_LAYER_INPUTS = 1 << 1, /* the per-layer embeddings, and the sublayer that reads them */

    ASSAY_OF_ATTENTION = 1 << 2, /* MLA's too */
    ASSAY_OF_QUERIES = 1 << 3,   /* made in one step */
    ASSAY_OF_KEYS = 1 << 4,      /* and values; idle in a layer that reads another's KV cache */
    ASSAY_OF_QKV = 1 << 5,
    ASSAY_OF_MLA = 1 << 6,
    ASSAY_OF_MLA_QUERIES = 1 << 7,
    ASSAY_OF_ABSORBED = 1 << 8,
    ASSAY_OF_EXPANDED = 1 << 9,
    ASSAY_OF_DELTA_NET = 1 << 10,

    ASSAY_OF_DENSE = 1 << 11,
    ASSAY_OF_EXPERTS = 1 << 12,
    ASSAY_OF_SHARED_EXPERT = 1 << 13,
    ASSAY_OF_DENSE_AND_MOE = 1 << 14,
    ASSAY_OF_MIXER_NORM = 1 << 15, /* the one before it */
    ASSAY_OF_MTP = 1 << 16,
    ASSAY_OF_VALUE_EXPERTS = 1 << 17, /* which take the place of attn_v */
    ASSAY_OF_SHORT_CONV = 1 << 18,
    ASSAY_OF_MAMBA = 1 << 19,
    ASSAY_OF_FFN_NORM = 1 << 20, /* the one before it */
    ASSAY_OF_LATENT_EXPERTS = 1 << 21,
    ASSAY_OF_KDA = 1 << 22,           /* which has attention's four matrices too */
    ASSAY_OF_INDEXER = 1 << 23,       /* idle in a layer that reuses a selection */
    ASSAY_OF_BLOCK_INDEXER = 1 << 24, /* idle in a layer that ignores it */
    ASSAY_OF_HYPER_CONNECTIONS = 1 << 25,
    ASSAY_OF_NGRAM_TABLE = 1 << 26,
    ASSAY_OF_NGRAM_LAYER = 1 << 27, /* the one that reads that table */
};

enum assay_part {
    ASSAY_IN_EMBEDDING,
    ASSAY_IN_LAYER,
    ASSAY_IN_HEAD,
};

enum assay_presence {
    ASSAY_AS_USUAL, /* not stated, so that a default applies */
    ASSAY_NEVER,
    ASSAY_MAYBE,
    ASSAY_ALWAYS,
    ASSAY_PREFERRED, /* assay writes this joined matrix, but a file may have those within it */
    ASSAY_IDLE,      /* a file may hold it, but nothing reads it */
};

struct assay_role_info {
    const char *name;
    enum assay_role_group group;
    enum assay_form {
        ASSAY_GAIN,    /* the weight of a norm */
        ASSAY_NUMBERS, /* any other small tensor, held in F32 */
        ASSAY_LOOKUP,  /* whose rows are looked up */
        ASSAY_MATRIX,
    } form;
    enum assay_dim cols, rows, stack; /* a stack is that many matrices */
    /* A matrix's input is made from the result of `rather` if the stage has that, or else of
     * `reads`. With neither, it shares its input with no other. */
    enum assay_role reads, rather;
    enum assay_role within;    /* a joined matrix, which takes its place if it is there */
    unsigned place;            /* in that one's rows, among the others within it */
    enum assay_presence usual; /* in a layer that has its group; left out, it is ASSAY_ALWAYS */
    bool writes;               /* a matrix whose result a sublayer adds to the residual stream */
    bool bare;                 /* the name is all of the tensor's, with no .weight */
    const char *gated;         /* the name of the GATED that it takes part in */
};

enum {
    ASSAY_MAX_JOINED = 3 /* roles within one */
};

extern const struct assay_role_info assay_roles[ASSAY_ROLE_LIMIT];

/* Whether it is a matrix that takes the input of a layer's attention. */
static inline bool assay_reads_attention_input(enum assay_role role)
{
    const unsigned groups = ASSAY_OF_QUERIES | ASSAY_OF_KEYS | ASSAY_OF_QKV | ASSAY_OF_MLA |
                            ASSAY_OF_MLA_QUERIES | ASSAY_OF_INDEXER;
    return assay_roles[role].reads == ASSAY_ATTN_NORM && (assay_roles[role].group & groups);
}

/* Whether it is a table whose rows are looked up by token. */
static inline bool assay_is_token_table(enum assay_role role)
{
    return assay_roles[role].form == ASSAY_LOOKUP && assay_roles[role].rows == ASSAY_VOCABULARY;
}

static inline enum assay_part assay_part_of(enum assay_role role)
{
    if (role < ASSAY_MTP_EMBD)
        return ASSAY_IN_EMBEDDING;
    return role < ASSAY_OUTPUT_NORM ? ASSAY_IN_LAYER : ASSAY_IN_HEAD;
}

#endif
