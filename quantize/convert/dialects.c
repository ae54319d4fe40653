#include "quantize/convert/dialects.h"

#include <string.h>

static const struct assay_dialect *const dialects[] = {
    &assay_gpt2_dialect,        &assay_llama_dialect,       &assay_mistral_dialect,
    &assay_mixtral_dialect,     &assay_qwen2_dialect,       &assay_qwen3_dialect,
    &assay_qwen3moe_dialect,    &assay_olmoe_dialect,       &assay_granitemoe_dialect,
    &assay_gemma3_dialect,      &assay_gemma4_dialect,      &assay_gpt_oss_dialect,
    &assay_deepseek_v2_dialect, &assay_deepseek_v3_dialect, &assay_qwen35_dialect,
    &assay_qwen35moe_dialect,
};

static bool same(const char *a, const char *b)
{
    return a && b && strcasecmp(a, b) == 0;
}

const struct assay_dialect *assay_dialect_of(const json_t *json, struct assay_error *err)
{
    const char *type = assay_json_text(json, "model_type", NULL);
    const char *class_name =
        json_string_value(json_array_get(json_object_get(json, "architectures"), 0));
    /* Another language model's class may compute otherwise under the same model_type. */
    const bool causal = class_name && (assay_ends_with(class_name, "CausalLM") ||
                                       assay_ends_with(class_name, "LMHeadModel"));
    struct assay_buffer known = {0};
    const struct assay_dialect *found = NULL;
    for (size_t i = 0; i < ASSAY_COUNT(dialects); i++) {
        const struct assay_dialect *d = dialects[i];
        const bool by_class = same(class_name, d->class_name) || same(class_name, d->wrapper_class),
                   by_type = same(type, d->model_type) || same(type, d->wrapper_type);
        if (by_class ? by_type || !type : by_type && !causal)
            found = d;
        assay_buffer_printf(&known, "%s%s", i ? ", " : "",
                            d->wrapper_type ? d->wrapper_type : d->model_type);
    }
    if (!found)
        assay_fail(err, "the family '%s' (%s) is not supported; these are: %s",
                   type ? type : "unnamed", class_name ? class_name : "no class given",
                   known.data ? known.data : "");
    assay_buffer_free(&known);
    return found;
}
