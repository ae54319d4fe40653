#include "models/hf/mappings.h"

#include <string.h>

static const struct assay_dialect *const dialects[] = {
    &assay_gpt2_dialect,     &assay_llama_dialect,       &assay_mistral_dialect,
    &assay_mixtral_dialect,  &assay_qwen2_dialect,       &assay_qwen3_dialect,
    &assay_qwen3moe_dialect, &assay_olmoe_dialect,       &assay_granitemoe_dialect,
    &assay_gemma3_dialect,   &assay_gemma4_dialect,      &assay_gemma4_unified_dialect,
    &assay_gpt_oss_dialect,  &assay_deepseek_v2_dialect, &assay_deepseek_v3_dialect,
    &assay_qwen35_dialect,   &assay_qwen35moe_dialect,
};

static bool same(const char *a, const char *b)
{
    return a && b && strcasecmp(a, b) == 0;
}

static bool has_class(const struct assay_dialect *dialect, const char *name)
{
    return same(name, dialect->class_name) || same(name, dialect->wrapper_class);
}

/* Such as LlamaModel or Gemma3TextModel: the family's model without its head. */
static bool is_base_class(const struct assay_dialect *dialect, const char *name)
{
    const char *own = dialect->class_name,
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
    const struct assay_dialect *dialect = config->dialect;
    if (has_class(dialect, name) || is_base_class(dialect, name))
        return 0;
    if (!predicts_tokens(name) || name[strspn(name, in_names)])
        return assay_fail(
            err, "the class %s is not supported: only models that predict tokens, such as %s, are",
            name, dialect->class_name);
    if (json_object_size(json_object_get(json, "auto_map")))
        return assay_fail(
            err, "the class %s has code of its own (auto_map), which is not supported", name);
    assay_config_caveat(config,
                        "The checkpoint names the class %.80s, but is converted as %s, as "
                        "Transformers loads it.",
                        name, config->wrapped ? dialect->wrapper_class : dialect->class_name);
    return 0;
}

static int refuse_family(const char *type, const char *class_name, struct assay_error *err)
{
    struct assay_buffer known = {0};
    for (size_t i = 0; i < ASSAY_COUNT(dialects); i++)
        assay_buffer_printf(&known, "%s%s", i ? ", " : "",
                            dialects[i]->wrapper_type ? dialects[i]->wrapper_type
                                                      : dialects[i]->model_type);
    assay_fail(err, "the family '%s' (%s) is not supported; these are: %s", type ? type : "unnamed",
               class_name ? class_name : "no class given", known.data ? known.data : "");
    assay_buffer_free(&known);
    return assay_fail_unrunnable(err);
}

int assay_choose_dialect(struct assay_config *config, const json_t *json, struct assay_error *err)
{
    const json_t *classes = json_object_get(json, "architectures");
    const char *type = assay_json_text(json, "model_type", NULL),
               *class_name =
                   json_string_value(json_is_array(classes) ? json_array_get(classes, 0) : classes);
    for (size_t i = 0; i < ASSAY_COUNT(dialects); i++) {
        const struct assay_dialect *d = dialects[i];
        const bool wrapped =
            type ? same(type, d->wrapper_type) : same(class_name, d->wrapper_class);
        if (wrapped || (type ? same(type, d->model_type) : same(class_name, d->class_name))) {
            config->dialect = d;
            config->wrapped = wrapped;
            return class_name ? check_class(config, json, class_name, err) : 0;
        }
    }
    return refuse_family(type, class_name, err);
}
