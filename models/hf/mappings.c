#include "models/hf/mappings.h"

#include <string.h>

static const struct assay_hf_mapping *const mappings[] = {
    &assay_gpt2_mapping,     &assay_llama_mapping,       &assay_mistral_mapping,
    &assay_mixtral_mapping,  &assay_qwen2_mapping,       &assay_qwen3_mapping,
    &assay_qwen3moe_mapping, &assay_olmoe_mapping,       &assay_granitemoe_mapping,
    &assay_gemma3_mapping,   &assay_gemma4_mapping,      &assay_gemma4_unified_mapping,
    &assay_gpt_oss_mapping,  &assay_deepseek_v2_mapping, &assay_deepseek_v3_mapping,
    &assay_qwen35_mapping,   &assay_qwen35moe_mapping,
};

static bool same(const char *a, const char *b)
{
    return a && b && strcasecmp(a, b) == 0;
}

static bool has_class(const struct assay_hf_mapping *mapping, const char *name)
{
    return same(name, mapping->class_name) || same(name, mapping->wrapper_class);
}

/* Such as LlamaModel or Gemma3TextModel: the family's model without its head. */
static bool is_base_class(const struct assay_hf_mapping *mapping, const char *name)
{
    const char *own = mapping->class_name,
               *head = assay_ends_with(own, "ForCausalLM") ? "ForCausalLM" : "LMHeadModel";
    const size_t stem = strlen(own) - strlen(head);
    return strncasecmp(name, own, stem) == 0 &&
           (same(name + stem, "Model") || same(name + stem, "TextModel"));
}

static bool predicts_tokens(const char *class_name)
{
    static const char *const heads[] = {"CausalLM", "LMHeadModel", "DoubleHeadsModel",
                                        "ConditionalGeneration"};
    for (size_t i = 0; i < ASSAY_COUNT(heads); i++)
        if (strcasestr(class_name, heads[i]))
            return true;
    return false;
}

/* Transformers goes by model_type alone, unless the checkpoint brings code of its own. */
static int check_class(struct assay_config *config, const json_t *json, const char *name,
                       struct assay_error *err)
{
    static const char in_names[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    const struct assay_hf_mapping *mapping = config->mapping;
    if (has_class(mapping, name) || is_base_class(mapping, name))
        return 0;
    if (!predicts_tokens(name) || name[strspn(name, in_names)])
        return assay_fail(
            err, "the class %s is not supported: only models that predict tokens, such as %s, are",
            name, mapping->class_name);
    if (json_object_size(json_object_get(json, "auto_map")))
        return assay_fail(
            err, "the class %s has code of its own (auto_map), which is not supported", name);
    assay_config_caveat(config,
                        "The checkpoint names the class %.80s, but is converted as %s, as "
                        "Transformers loads it.",
                        name, config->wrapped ? mapping->wrapper_class : mapping->class_name);
    return 0;
}

static int refuse_family(const char *type, const char *class_name, struct assay_error *err)
{
    struct assay_buffer known = {0};
    for (size_t i = 0; i < ASSAY_COUNT(mappings); i++)
        assay_buffer_printf(&known, "%s%s", i ? ", " : "",
                            mappings[i]->wrapper_type ? mappings[i]->wrapper_type
                                                      : mappings[i]->model_type);
    assay_fail(err, "the family '%s' (%s) is not supported; these are: %s", type ? type : "unnamed",
               class_name ? class_name : "no class given", known.data ? known.data : "");
    assay_buffer_free(&known);
    return assay_fail_unrunnable(err);
}

int assay_choose_mapping(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    const json_t *classes = json_object_get(json, "architectures");
    const char *type = assay_json_text(json, "model_type", NULL),
               *class_name =
                   json_string_value(json_is_array(classes) ? json_array_get(classes, 0) : classes);
    for (size_t i = 0; i < ASSAY_COUNT(mappings); i++) {
        const struct assay_hf_mapping *d = mappings[i];
        const bool wrapped =
            type ? same(type, d->wrapper_type) : same(class_name, d->wrapper_class);
        if (wrapped || (type ? same(type, d->model_type) : same(class_name, d->class_name))) {
            config->mapping = d;
            config->wrapped = wrapped;
            return class_name ? check_class(config, json, class_name, err) : 0;
        }
    }
    return refuse_family(type, class_name, err);
}
