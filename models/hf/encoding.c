#include "models/hf/encoding.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static const struct layout {
    const char *name, *dtype;
    const char *scale_dtype; /* NULL for F32, F16 or BF16 */
    size_t weights_per_value;
    bool renamed; /* from weight to weight_packed */
} layouts[] = {
    [ASSAY_PLAIN_FLOATS] = {.weights_per_value = 1},
    [ASSAY_FP8_CODES] = {"FP8", "F8_E4M3", NULL, 1, false},
    [ASSAY_INT4_CODES] = {"INT4", "I32", NULL, 8, true},
    [ASSAY_MXFP4_CODES] = {"MXFP4", "U8", "U8", 2, true},
    [ASSAY_NVFP4_CODES] = {"NVFP4", "U8", "F8_E4M3", 2, false},
};

size_t assay_weights_per_value(enum assay_codes codes)
{
    return layouts[codes].weights_per_value;
}

/* The tensor called `name`, less its last `cut` bytes, and then `suffix`. NULL if there is none. */
static const struct assay_stored *find(const struct assay_encoded_set *set, const char *name,
                                       size_t cut, const char *suffix)
{
    char whole[ASSAY_STORED_NAME_BYTES + 16];
    snprintf(whole, sizeof whole, "%.*s%s", (int)(strlen(name) - cut), name, suffix);
    const int32_t at = assay_map_find(set->by_name, assay_string_of(whole));
    return at < 0 ? NULL : &set->weights->tensors[at];
}

bool assay_describes_codes(const struct assay_encoded_set *set, const char *name)
{
    static const char *const suffixes[] = {"_global_scale", "_scale_inv",  "_scale",
                                           "_scale_2",      "_zero_point", "_shape"};
    for (size_t i = 0; set->quantization->count && i < ASSAY_COUNT(suffixes); i++)
        if (assay_ends_with(name, suffixes[i]))
            return find(set, name, strlen(suffixes[i]), "") ||
                   find(set, name, strlen(suffixes[i]), "_packed");
    return false;
}

bool assay_is_run_time_scale(const struct assay_encoded_set *set, const char *name)
{
    static const char *const endings[] = {
        ".input_scale",      ".input_scale_ub", ".input_global_scale",
        ".input_zero_point", ".output_scale",   "activation_scale",
        ".q_scale",          ".k_scale",        ".v_scale",
        ".kv_scale",         ".k_zero_point",   ".v_zero_point"};
    for (size_t i = 0; set->quantization->stated && i < ASSAY_COUNT(endings); i++)
        if (assay_ends_with(name, endings[i]))
            return true;
    return false;
}

const char *assay_plain_name(char out[ASSAY_STORED_NAME_BYTES], const struct assay_encoded_set *set,
                             const struct assay_stored *stored)
{
    memcpy(out, stored->name, sizeof stored->name);
    if (set->quantization->count && assay_ends_with(out, ".weight_packed"))
        out[strlen(out) - strlen("_packed")] = '\0';
    return out;
}

static bool is_renamed(const struct assay_stored *stored)
{
    return assay_ends_with(stored->name, ".weight_packed");
}

static bool has_layout(const struct assay_stored *stored, enum assay_codes codes)
{
    /* NVFP4 is renamed by compressed-tensors, and not by ModelOpt. */
    return strcmp(stored->dtype, layouts[codes].dtype) == 0 && stored->dims > 1 && stored->values &&
           (codes == ASSAY_NVFP4_CODES || is_renamed(stored) == layouts[codes].renamed);
}

/* Zero points are packed down the columns, eight to a word. */
static bool zeros_fit(const struct assay_encoding *encoding, size_t matrices)
{
    const struct assay_stored *zeros = encoding->zeros;
    return strcmp(zeros->dtype, "I32") == 0 && zeros->rows == assay_ceil_div(encoding->rows, 8) &&
           zeros->cols == assay_ceil_div(encoding->cols, encoding->tile[1]) &&
           zeros->values == matrices * zeros->rows * zeros->cols;
}

/* Completes `encoding` by `scheme`, and says whether its scales and zero points then fit. */
static bool fits(struct assay_encoding *encoding, const struct assay_scheme *scheme,
                 const struct assay_stored *stored)
{
    const struct layout *layout = &layouts[scheme->codes];
    const struct assay_stored *scales = encoding->scales;
    const bool one_for_all = scheme->tile[0] == ASSAY_WHOLE_SIDE && scales->values == 1;
    encoding->codes = scheme->codes;
    encoding->rows = one_for_all ? stored->values / stored->cols : stored->rows;
    encoding->cols = stored->cols * layout->weights_per_value;
    encoding->tile[0] = assay_min(scheme->tile[0], encoding->rows);
    encoding->tile[1] = assay_min(scheme->tile[1], encoding->cols);

    const size_t matrices = stored->values / stored->cols / encoding->rows,
                 down = assay_ceil_div(encoding->rows, encoding->tile[0]),
                 across = assay_ceil_div(encoding->cols, encoding->tile[1]);
    const bool flat = scheme->tile[1] == ASSAY_WHOLE_SIDE && scales->dims < stored->dims;
    if (layout->scale_dtype ? strcmp(scales->dtype, layout->scale_dtype) != 0 : !scales->type)
        return false;
    if (scales->values != matrices * down * across ||
        (!flat && (scales->rows != down || scales->cols != across)))
        return false;
    return encoding->zeros ? scheme->has_zeros && zeros_fit(encoding, matrices)
                           : !scheme->has_zeros;
}

static int choose_scheme(struct assay_encoding *encoding, const struct assay_encoded_set *set,
                         const struct assay_stored *stored, struct assay_error *err)
{
    for (size_t i = 0; i < set->quantization->count; i++) {
        const struct assay_scheme *scheme = &set->quantization->schemes[i];
        struct assay_encoding tried = *encoding;
        if (!has_layout(stored, scheme->codes) || !fits(&tried, scheme, stored))
            continue;
        if (encoding->codes && memcmp(encoding->tile, tried.tile, sizeof tried.tile) != 0)
            return assay_fail(err, "%s fits two of the config's schemes", encoding->scales->name);
        *encoding = tried;
    }
    if (encoding->codes)
        return 0;
    return assay_fail(
        err, "%s has a shape or type that does not fit %s%s", encoding->scales->name, stored->name,
        has_layout(stored, ASSAY_INT4_CODES) ? ", or its zero points are not as the config says"
                                             : "");
}

/* ModelOpt stores the gain, and compressed-tensors its reciprocal. */
static int read_gain(struct assay_encoding *encoding, const struct assay_encoded_set *set,
                     const char *name, bool inverted, struct assay_error *err)
{
    const char *suffix = inverted ? "_global_scale" : "_scale_2";
    const struct assay_stored *gain = find(set, name, 0, suffix),
                              *other = find(set, name, 0, inverted ? "_scale_2" : "_global_scale");
    if (other)
        return assay_fail(err, "%s is not a scale of the format that %s has", other->name, name);
    if (encoding->codes != ASSAY_NVFP4_CODES)
        return gain ? assay_fail(err, "%s is a scale of NVFP4, but %s is not", gain->name, name)
                    : 0;
    if (!gain)
        return assay_fail(err, "the tensor %s%s is missing", name, suffix);
    if (!gain->type || gain->values != 1)
        return assay_fail(err, "%s has a shape or type that does not fit %s", gain->name, name);
    float bytes;
    if (assay_safetensors_read(set->weights, gain, &bytes, 0, gain->bytes, err) != 0)
        return -1;
    gain->type->decode(&encoding->gain, &bytes, 1);
    if (!isfinite(encoding->gain))
        return assay_fail(err, "%s is not finite", gain->name);
    if (inverted)
        encoding->gain = 1 / encoding->gain;
    return isfinite(encoding->gain) ? 0 : assay_fail(err, "%s is too small", gain->name);
}

static bool has_any_layout(const struct assay_stored *stored,
                           const struct assay_quantization *quantization)
{
    for (size_t i = 0; i < quantization->count; i++)
        if (has_layout(stored, quantization->schemes[i].codes))
            return true;
    return false;
}

static int refuse_type(const struct assay_stored *stored, struct assay_error *err)
{
    return assay_fail(err,
                      "%s holds %s; only F64, F32, F16, BF16, and FP8, INT4 or FP4 as the config "
                      "describes them are supported",
                      stored->name, stored->dtype);
}

/* Scales multiply, also those called _scale_inv. */
int assay_find_encoding(struct assay_encoding *encoding, const struct assay_encoded_set *set,
                        const struct assay_stored *stored, struct assay_error *err)
{
    char name[ASSAY_STORED_NAME_BYTES];
    assay_plain_name(name, set, stored);
    const struct assay_stored *inverse = find(set, name, 0, "_scale_inv"),
                              *plain = find(set, name, 0, "_scale"),
                              *scales = inverse ? inverse : plain;
    *encoding = (struct assay_encoding){0};
    if (stored->type || stored->is_double) {
        if (!scales || !set->quantization->count)
            return 0;
        return assay_fail(err, "%s holds %s, but has the scales of %s in %s", stored->name,
                          stored->dtype, layouts[set->quantization->schemes[0].codes].name,
                          scales->name);
    }
    if (!has_any_layout(stored, set->quantization))
        return refuse_type(stored, err);
    if (!scales)
        return assay_fail(err, "the tensor %s_scale or %s_scale_inv is missing", name, name);
    if (inverse && plain)
        return assay_fail(err, "%s has scales in both %s and %s", name, plain->name, inverse->name);
    *encoding = (struct assay_encoding){
        .scales = scales, .zeros = find(set, name, 0, "_zero_point"), .gain = 1};
    if (choose_scheme(encoding, set, stored, err) != 0)
        return -1;
    return read_gain(encoding, set, name, is_renamed(stored), err);
}

int assay_find_block_scales(struct assay_encoding *encoding, const struct assay_encoded_set *set,
                            const struct assay_stored *stored, size_t cols, struct assay_error *err)
{
    const size_t cut = strlen("_blocks");
    const struct assay_stored *scales = find(set, stored->name, cut, "_scales");
    if (strcmp(stored->dtype, "U8") != 0)
        return refuse_type(stored, err);
    if (!scales)
        return assay_fail(err, "the tensor %.*s_scales is missing",
                          (int)(strlen(stored->name) - cut), stored->name);
    if (strcmp(scales->dtype, "U8") != 0 || scales->values != stored->values / 16)
        return assay_fail(err, "%s has a shape or type that does not fit %s", scales->name,
                          stored->name);
    *encoding = (struct assay_encoding){ASSAY_MXFP4_CODES, scales, NULL, 1, cols, {1, 32}, 1};
    return 0;
}
