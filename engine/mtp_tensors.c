#include "engine/mtp_tensors.h"

#include <string.h>

#include "engine/hparams.h"
#include "engine/model_keys.h"

/* The number of the first MTP layer, or -1 if none is run. */
static long find_layer(const struct assay_source *source)
{
    const struct assay_keys *keys = &source->keys;
    struct assay_error ignored;
    const struct assay_family *family =
        assay_family_by_name(assay_keys_text(keys, "general.architecture", ""), &ignored);
    const double count = assay_read_real(keys, "nextn_predict_layers", 0),
                 first = assay_read_real(keys, "block_count", 0) - count;
    if (!family || !family->mtp || !(count >= 1 && first >= 1 && first < ASSAY_MAX_LAYERS))
        return -1;
    /* As in llama.cpp, a file may count the layer and yet leave its tensors out. */
    char name[ASSAY_NAME_BYTES];
    assay_role_tensor_name(name, family, ASSAY_MTP_PROJECTION, (size_t)first, false);
    return assay_source_find(source, name) ? (long)first : -1;
}

bool assay_has_mtp_layer(const struct assay_source *source)
{
    return find_layer(source) >= 0;
}

bool assay_mtp_multiplies_by(const struct assay_source *source, const struct assay_tensor *tensor)
{
    const long layer = assay_tensor_layer(tensor->name);
    return layer >= 0 && layer == find_layer(source) &&
           !strstr(tensor->name, assay_roles[ASSAY_MTP_EMBD].name);
}
