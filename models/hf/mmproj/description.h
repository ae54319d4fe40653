/* How one kind of multimodal projector is described: tables of its settings, keys and tensors. The
 * names, keys and types are those of llama.cpp's converter. */
#ifndef ASSAY_MODELS_HF_MMPROJ_DESCRIPTION_H
#define ASSAY_MODELS_HF_MMPROJ_DESCRIPTION_H

#include "base/json.h"
#include "gguf/keys.h"

enum {
    ASSAY_MAX_ENCODER_LAYERS = 256,
    ASSAY_MAX_ENCODER_SIZE = 1 << 20, /* of any one setting or dimension */
    ASSAY_MAX_STORED_DIMS = 5,
};

/* The numbers that the tables refer to. One that is a switch is 0 or 1. */
enum assay_mm_size {
    MM_NONE, /* is 0, and ends a shape */
    MM_1,
    MM_2,
    MM_3,
    MM_TEXT_HIDDEN,
    MM_VOCABULARY,
    /* The vision encoder's. */
    MM_LAYERS,
    MM_HIDDEN,
    MM_FFN,
    MM_HEADS,
    MM_HEAD_DIM,
    MM_QKV,
    MM_IMAGE,
    MM_PATCH,
    MM_PATCH_VALUES, /* in all three colours */
    MM_POSITIONS,
    MM_MERGE,         /* patches along each side of a token */
    MM_MERGED_HIDDEN, /* the values of all those patches */
    MM_IMAGE_TOKENS,
    MM_DEEPSTACK_LAYERS,
    MM_BREAK_TOKEN,
    MM_HAS_CLIPPING,
    MM_HAS_STANDARDIZATION,
    MM_HAS_MERGER,
    MM_HAS_BIASES,
    /* The audio encoder's. */
    MM_HAS_AUDIO,
    MM_AUDIO_LAYERS,
    MM_AUDIO_HIDDEN,
    MM_AUDIO_GATED,
    MM_AUDIO_FFN,
    MM_AUDIO_HEADS,
    MM_AUDIO_HEAD_DIM,
    MM_AUDIO_KERNEL,
    MM_AUDIO_CHANNELS_0,
    MM_AUDIO_CHANNELS_1,
    MM_AUDIO_SUBSAMPLED,
    MM_AUDIO_OUTPUT,
    MM_AUDIO_HAS_CLIPPING,
    MM_SIZES
};

/* A whole number or a switch of config.json. A path has a dot between its names. */
struct assay_mm_setting {
    const char *path;
    enum assay_mm_size size;
    size_t by_default; /* Transformers' */
    bool is_switch;
};

/* A setting for which llama.cpp has no key, and so computes in one way only. */
struct assay_mm_fixed_setting {
    const char *path;
    const char *allowed; /* a JSON array; it has null if the setting may be absent */
};

/* How a tensor differs from the stored one. Each member is optional. */
struct assay_mm_transform {
    enum assay_mm_size shape[ASSAY_MAX_STORED_DIMS]; /* slowest first */
    size_t (*stored_index)(size_t index, const size_t *sizes);
    float (*value)(float stored);
};

/* What follows the names of a rule. */
enum assay_mm_endings {
    MM_WEIGHT,
    MM_WEIGHT_AND_BIAS,
    MM_CLIPPED, /* a weight under .linear, and the limits of its input and output if it has them */
    MM_WHOLE_NAME,
};

/* The type of a tensor of several dimensions. A vector is always F32. */
enum assay_mm_precision {
    MM_AS_FILE,
    MM_F32,
    MM_F16,
    MM_F16_OR_F32, /* F16 only if the file is */
};

struct assay_mm_rule {
    const char *hf, *gguf;
    enum assay_mm_endings endings;
    enum assay_mm_size stored_shape[ASSAY_MAX_STORED_DIMS]; /* slowest first */
    enum assay_mm_precision precision;
    const struct assay_mm_transform *transform;
};

/* Rules under one prefix, which apply `count` times. A # in a prefix stands for the number. */
struct assay_mm_group {
    const char *hf, *gguf;
    enum assay_mm_size count;
    const struct assay_mm_rule *rules;
    enum assay_mm_size has_clipping;
    bool is_deepstack; /* GGUF numbers each by the layer that it reads */
};

/* What the small files of a checkpoint say of its projector. */
struct assay_mm_config {
    const char *folder;
    const struct assay_projector *projector;
    size_t sizes[MM_SIZES];
    size_t deepstack[ASSAY_MAX_ENCODER_LAYERS];
    char weights_file[256]; /* as safetensors.h takes it */
    struct assay_keys keys; /* all under clip. */
};

/* Each list ends with a row of zeros. */
struct assay_projector {
    const char *const *model_types;
    const char *type_key, *type;
    const struct assay_mm_setting *settings;
    const struct assay_mm_fixed_setting *fixed_settings;
    /* Derives the sizes that are no settings, and writes the keys that not every projector has. */
    int (*finish)(struct assay_mm_config *config, const json_t *json, struct assay_error *err);

    const struct assay_mm_group *groups;
    const char *const *prefixes; /* a stored tensor with one of these must have a rule */
    const char *const *unused;   /* unless it has one of these */
};

extern const struct assay_projector assay_projector_qwen3vl, assay_projector_gemma3,
    assay_projector_gemma4, assay_projector_mistral3, assay_projector_pixtral;

#endif
