#include "quantize/convert/names.h"

#include <ctype.h>
#include <string.h>

static bool skip_prefix(const char **text, const char *prefix)
{
    bool there = assay_starts_with(*text, prefix);
    *text += there ? strlen(prefix) : 0;
    return there;
}

static bool skip_number(const char **text, long *number)
{
    char *end;
    if (!isdigit((unsigned char)**text))
        return false;
    *number = strtol(*text, &end, 10);
    *text = end;
    return true;
}

/* Older versions of Transformers saved some buffers beside the weights. */
static bool is_passed_over(const char *name)
{
    static const char *const endings[] = {"rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias",
                                          "_scale_inv", "_proj_scales"};
    for (size_t i = 0; i < ASSAY_COUNT(endings); i++)
        if (assay_ends_with(name, endings[i]))
            return true;
    return false;
}

static bool is_not_of_text(const char *name)
{
    static const char *const starts[] = {"vision_tower.", "multi_modal_projector.", "visual.",
                                         "audio_tower.",  "embed_vision.",          "embed_audio."};
    for (size_t i = 0; i < ASSAY_COUNT(starts); i++)
        if (assay_starts_with(name, starts[i]))
            return true;
    return false;
}

static bool follows_rule(struct assay_destination *to, const struct assay_name_rule *rule,
                         const char *name)
{
    to->expert = -1;
    for (const char *wanted = rule->name; *wanted; wanted++)
        if (*wanted == '#' ? !skip_number(&name, &to->expert) : *name++ != *wanted)
            return false;
    to->bias = strcmp(name, ".bias") == 0 || strcmp(name, "_bias") == 0;
    to->packed = strcmp(name, "_blocks") == 0;
    return to->bias || to->packed || !*name || strcmp(name, ".weight") == 0;
}

static bool find_rules(struct assay_destination *to, const struct assay_dialect *dialect,
                       const char *name, bool in_layer)
{
    for (size_t list = 0; list < ASSAY_COUNT(dialect->names) && dialect->names[list]; list++)
        for (const struct assay_name_rule *rule = dialect->names[list]; rule->name; rule++)
            if (in_layer == (assay_part_of(rule->role) == ASSAY_IN_LAYER) &&
                follows_rule(to, rule, name)) {
                to->rules = rule;
                to->count = 1 + (rule[1].name && strcmp(rule[1].name, rule->name) == 0);
                return true;
            }
    return false;
}

enum assay_fate assay_fate_of(struct assay_destination *to, const char *name,
                              const struct assay_config *config)
{
    const struct assay_dialect *dialect = config->dialect;
    long layer = 0;
    if (is_passed_over(name))
        return ASSAY_PASSED_OVER;
    while (skip_prefix(&name, "model.") || skip_prefix(&name, "language_model.") ||
           skip_prefix(&name, "transformer."))
        continue;
    if (dialect->wrapper_type && is_not_of_text(name))
        return ASSAY_NOT_OF_TEXT;
    const bool in_layer = skip_prefix(&name, dialect->layers ? dialect->layers : "layers.") &&
                          skip_number(&name, &layer) && skip_prefix(&name, ".");
    to->layer = (size_t)layer;
    if ((!in_layer && assay_starts_with(name, "mtp.")) ||
        to->layer - config->shape.layers < config->spare_layers)
        return ASSAY_OF_SPARE_LAYER;
    if (to->layer >= config->shape.layers || !find_rules(to, dialect, name, in_layer))
        return ASSAY_UNKNOWN;
    const enum assay_presence presence =
        assay_presence_of(&config->shape, to->rules->role, to->layer);
    return presence == ASSAY_IDLE    ? ASSAY_PASSED_OVER
           : presence == ASSAY_NEVER ? ASSAY_UNKNOWN
                                     : ASSAY_CONVERTED;
}
