#include "quantize/recipe.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <string.h>

#include "base/file.h"
#include "quantize/facts.h"
#include "quantize/stand_ins.h"

enum {
    MAX_RULES = 1 << 15,
    MAX_RULE_BYTES = 1024,
};

static const char blank[] = " \t\r\n";

uint64_t assay_budget_bytes(const struct assay_budget *budget, const struct assay_source *source)
{
    if (budget->unit == ASSAY_BUDGET_BITS)
        return (uint64_t)(budget->bits / 8 * (double)assay_source_weights(source));
    return budget->bytes;
}

static int compile(struct assay_type_rule *rule, struct assay_error *err)
{
    if (strcasecmp(rule->pattern, "@output") == 0 || strcasecmp(rule->pattern, "@embedding") == 0)
        return 0;
    if (rule->pattern[0] == '@')
        return assay_fail(err, "unknown class '%s': expected @output or @embedding", rule->pattern);
    int problem;
    PCRE2_SIZE where;
    rule->code = pcre2_compile((PCRE2_SPTR)rule->pattern, PCRE2_ZERO_TERMINATED, PCRE2_CASELESS,
                               &problem, &where, NULL);
    if (rule->code)
        return 0;
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(problem, reason, sizeof reason);
    return assay_fail(err, "'%s' is not a regular expression: %s", rule->pattern,
                      (const char *)reason);
}

static int make_room(struct assay_recipe *recipe, struct assay_error *err)
{
    if (recipe->rule_count < recipe->rule_capacity)
        return 0;
    const size_t capacity = 2 * recipe->rule_capacity + 8;
    struct assay_type_rule *rules = realloc(recipe->rules, capacity * sizeof *rules);
    if (!rules)
        return assay_fail_machine(err, "out of memory");
    recipe->rules = rules;
    recipe->rule_capacity = capacity;
    return 0;
}

static int add_rule(struct assay_recipe *recipe, const char *item, const char *equals,
                    struct assay_error *err)
{
    const struct assay_type *type = assay_type_by_name(equals + 1);
    if (recipe->rule_count == MAX_RULES || strlen(item) > MAX_RULE_BYTES)
        return assay_fail(err, "a recipe's limit is %d rules, each of %d bytes", MAX_RULES,
                          MAX_RULE_BYTES);
    if (equals == item || item[strcspn(item, blank)] ||
        ((!type || !assay_holds_weights(type)) && strcasecmp(equals + 1, "COPY") != 0))
        return assay_fail(
            err, "'%s' is not PATTERN=TYPE, with a tensor type such as Q4_K and no spaces", item);
    if (make_room(recipe, err) != 0)
        return -1;
    struct assay_type_rule *rule = &recipe->rules[recipe->rule_count++];
    *rule = (struct assay_type_rule){.pattern = assay_copy_string(item, err), .type = type};
    if (!rule->pattern)
        return -1;
    rule->pattern[equals - item] = '\0';
    if (compile(rule, err) != 0)
        return -1;
    return assay_rule_index_add(&recipe->index, rule->code ? rule->pattern : "", err);
}

int assay_recipe_add(struct assay_recipe *recipe, const char *item, struct assay_error *err)
{
    const char *equals = strrchr(item, '=');
    if (equals)
        return add_rule(recipe, item, equals, err);
    if (strcasecmp(item, "PURE") == 0) {
        recipe->pure = true;
        return 0;
    }
    bool copy = strcasecmp(item, "COPY") == 0;
    const struct assay_mix *mix = copy ? NULL : assay_mix_by_name(item, err);
    if (!copy && !mix)
        return -1;
    if ((recipe->mix || recipe->copy) && recipe->mix != mix)
        return assay_fail(err, "two mixes were asked for: %s and %s",
                          recipe->mix ? recipe->mix->name : "COPY", item);
    recipe->mix = mix;
    recipe->copy = copy;
    return 0;
}

/* Closes up "a = b", and shortens any other stretch of spaces to one. */
static void tighten(char *text)
{
    char *to = text;
    for (const char *from = text; *from;) {
        const size_t spaces = strspn(from, " \t");
        if (!spaces || !(from[spaces] == '=' || (to > text && to[-1] == '=')))
            *to++ = *from;
        from += spaces ? spaces : 1;
    }
    *to = '\0';
}

/* Cuts `text` into its items, in place. */
static int add_items(struct assay_recipe *recipe, char *text, struct assay_error *err)
{
    tighten(text);
    for (char *at = text + strspn(text, blank); *at; at += strspn(at, blank)) {
        const char *item = at;
        const bool is_comment = *item == '#';
        at += strcspn(at, is_comment ? "\r\n" : blank);
        if (*at)
            *at++ = '\0';
        if (!is_comment && assay_recipe_add(recipe, item, err) != 0)
            return -1;
    }
    return 0;
}

int assay_recipe_read(struct assay_recipe *recipe, const char *path, struct assay_error *err)
{
    int status = -1;
    struct assay_buffer text = {0};
    if (assay_read_edited_file(&text, path, ASSAY_MAX_TYPED_BYTES, err) != 0)
        goto done;
    if (strlen(text.data) != text.size)
        assay_fail(err, "%s: a recipe is plain text in UTF-8", path);
    else if (add_items(recipe, text.data, err) != 0)
        assay_fail_in(err, path);
    else
        status = 0;
done:
    assay_buffer_free(&text);
    return status;
}

int assay_recipe_name(struct assay_recipe *recipe, const char *name, const struct assay_type *type,
                      struct assay_error *err)
{
    struct assay_buffer item = {0};
    assay_buffer_puts(&item, "^");
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        if (isalnum(*c) || *c == '_')
            assay_buffer_printf(&item, "%c", *c);
        else if (*c == '.')
            assay_buffer_puts(&item, "\\.");
        else
            assay_buffer_printf(&item, "\\x%02x", *c);
    }
    assay_buffer_printf(&item, "$=%s", type->name);
    int status = assay_buffer_check(&item, err);
    if (status == 0)
        status = assay_recipe_add(recipe, item.data, err);
    assay_buffer_free(&item);
    return status;
}

static double bits_in(const struct assay_type *type)
{
    return 8 * (double)type->block_bytes / (double)type->block_weights;
}

/* NULL if `other` has the matrix in no form. */
static const struct assay_type *type_in(const struct assay_source *other, const char *name)
{
    const struct assay_tensor *twin = assay_source_find(other, name);
    if (twin)
        return twin->type;
    const struct assay_type *widest = NULL;
    struct assay_stand_ins stand_ins;
    assay_list_stand_ins(&stand_ins, name, ASSAY_SAME_ROWS);
    for (size_t i = 0; i < stand_ins.count; i++) {
        twin = assay_source_find(other, stand_ins.names[i]);
        if (twin && (!widest || bits_in(twin->type) > bits_in(widest)))
            widest = twin->type;
    }
    return widest;
}

/* MXFP4_MOE has the number of MXFP4, which serves. */
const struct assay_mix *assay_label_of(const struct assay_source *file)
{
    const double label = assay_keys_number(&file->keys, "general.file_type", -1);
    for (const struct assay_mix *mix = assay_mixes; mix->name; mix++)
        if (mix->file_type == label && strcmp(mix->name, "MXFP4_MOE") != 0)
            return mix;
    return NULL;
}

int assay_recipe_imitate(struct assay_recipe *recipe, const struct assay_source *source,
                         const struct assay_source *other, struct assay_error *err)
{
    for (size_t i = 0; i < source->tensor_count; i++) {
        const struct assay_tensor *tensor = &source->tensors[i];
        if (!assay_is_quantizable_in(source, tensor))
            continue;
        const struct assay_type *type = type_in(other, tensor->name);
        if (!type)
            return assay_fail(err, "%s has no tensor %s to take a type from", other->name,
                              tensor->name);
        if (assay_recipe_name(recipe, tensor->name, type, err) != 0)
            return -1;
    }
    /* Every matrix has its rule, so the other file's mix only gives this one its label. */
    if (!recipe->mix && !recipe->copy)
        recipe->mix = assay_label_of(other);
    return 0;
}

void assay_recipe_free(struct assay_recipe *recipe)
{
    for (size_t i = 0; i < recipe->rule_count; i++) {
        pcre2_code_free(recipe->rules[i].code);
        free(recipe->rules[i].pattern);
    }
    free(recipe->rules);
    assay_rule_index_free(&recipe->index);
    *recipe = (struct assay_recipe){0};
}

struct subject {
    const struct assay_recipe *recipe;
    const char *name;
    unsigned facts;
    pcre2_match_data *match;
};

static bool matches(void *context, size_t number)
{
    const struct subject *subject = context;
    const struct assay_type_rule *rule = &subject->recipe->rules[number];
    if (rule->code)
        return pcre2_match(rule->code, (PCRE2_SPTR)subject->name, PCRE2_ZERO_TERMINATED, 0, 0,
                           subject->match, NULL) >= 0;
    if (strcasecmp(rule->pattern, "@output") == 0)
        return subject->facts & ASSAY_IS_OUTPUT;
    return assay_is_embedding(subject->name);
}

size_t assay_recipe_match(const struct assay_recipe *recipe, const char *name, unsigned facts)
{
    struct subject subject = {recipe, name, facts, pcre2_match_data_create(1, NULL)};
    const size_t rule = assay_rule_index_find(&recipe->index, name, matches, &subject);
    pcre2_match_data_free(subject.match);
    return rule;
}

void assay_recipe_print(struct assay_buffer *out, const struct assay_recipe *recipe)
{
    for (size_t i = 0; i < recipe->rule_count; i++)
        assay_buffer_printf(out, "%s=%s\n", recipe->rules[i].pattern,
                            recipe->rules[i].type ? recipe->rules[i].type->name : "COPY");
    assay_buffer_puts(out, recipe->pure ? "PURE\n" : "");
    if (recipe->mix || recipe->copy)
        assay_buffer_printf(out, "%s\n", recipe->mix ? recipe->mix->name : "COPY");
}
