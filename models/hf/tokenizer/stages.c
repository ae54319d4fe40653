#include "models/hf/tokenizer/stages.h"

#include <string.h>

#include "engine/tokenizer/tokenizer.h"

struct reading {
    struct assay_stages *stages;
    bool marks_spaces;  /* a step has turned spaces into marks */
    bool keeps_matches; /* a Split drops what its pattern does not match */
};

struct stage {
    const char *name, *list; /* of its steps, in a Sequence */
    int (*read)(struct reading *reading, const json_t *step, struct assay_error *err);
};

static bool member_is(const json_t *step, const char *name, const char *value)
{
    return strcasecmp(assay_json_text(step, name, ""), value) == 0;
}

static bool is_type(const json_t *step, const char *type)
{
    return member_is(step, "type", type);
}

/* `detail` is empty, or starts with a space. */
static int refuse(const char *stage, const json_t *step, const char *detail,
                  struct assay_error *err)
{
    return assay_fail(err, "the %s %s%s is not supported; a GGUF file would give other tokens",
                      stage, assay_json_text(step, "type", "without a type"), detail);
}

static int read_steps(struct reading *reading, const struct stage *stage, const json_t *step,
                      struct assay_error *err)
{
    static const char *const flags[] = {"add_prefix_space", "use_regex", "individual_digits",
                                        "invert",           "split",     NULL};
    const json_t *list = json_object_get(step, stage->list);
    if (!is_type(step, "Sequence") || !json_is_array(list)) {
        if (assay_json_check_flags(step, flags, err) != 0)
            return assay_fail_in(err, stage->name);
        return stage->read(reading, step, err);
    }
    for (size_t i = 0; i < json_array_size(list); i++)
        if (read_steps(reading, stage, json_array_get(list, i), err) != 0)
            return -1;
    return 0;
}

static bool is_on_spaces(const json_t *step)
{
    const json_t *pattern = json_object_get(step, "pattern");
    return member_is(pattern, "String", " ") || member_is(pattern, "Regex", " ");
}

static int read_normalizer(struct reading *reading, const json_t *step, struct assay_error *err)
{
    struct assay_stages *stages = reading->stages;
    if (is_type(step, "NFC")) {
        stages->nfc = true;
        return 0;
    }
    if (!stages->byte_level && is_type(step, "Replace") && is_on_spaces(step) &&
        member_is(step, "content", ASSAY_SPACE_MARK)) {
        reading->marks_spaces = true;
        return 0;
    }
    if (!stages->byte_level && is_type(step, "Prepend") && !stages->space_prefix &&
        (member_is(step, "prepend", ASSAY_SPACE_MARK) ||
         (member_is(step, "prepend", " ") && !reading->marks_spaces))) {
        stages->space_prefix = true;
        return 0;
    }
    /* Transformers has this make Metaspace prefix a text that starts with a space, as SentencePiece
     * does. */
    if (reading->marks_spaces && is_type(step, "Replace") &&
        member_is(json_object_get(step, "pattern"), "Regex", "\\A" ASSAY_SPACE_MARK) &&
        member_is(step, "content", ASSAY_SPACE_MARK ASSAY_SPACE_MARK))
        return 0;
    return refuse("normalizer", step, "", err);
}

static int read_metaspace(struct reading *reading, const json_t *step, struct assay_error *err)
{
    static const char *const schemes[] = {"always", "first", "never", NULL};
    struct assay_stages *stages = reading->stages;
    if (!member_is(step, "replacement", ASSAY_SPACE_MARK))
        return refuse("pre_tokenizer", step, " with this replacement", err);
    stages->prepend_scheme = assay_json_flag(step, "add_prefix_space", true)
                                 ? assay_json_text(step, "prepend_scheme", "always")
                                 : "never";
    if (!assay_listed(stages->prepend_scheme, schemes))
        return refuse("pre_tokenizer", step, " with this prepend_scheme", err);
    stages->space_prefix |= strcmp(stages->prepend_scheme, "never") != 0;
    stages->splits_words |= assay_json_flag(step, "split", true);
    reading->marks_spaces = true;
    return 0;
}

static int read_marking(struct reading *reading, const json_t *step, struct assay_error *err)
{
    if (is_type(step, "Metaspace"))
        return read_metaspace(reading, step, err);
    /* Gemma splits at spaces once there are none. */
    if (is_type(step, "Split") && reading->marks_spaces && is_on_spaces(step) &&
        !assay_json_flag(step, "invert", false))
        return 0;
    const char *pattern = assay_json_text(json_object_get(step, "pattern"), "Regex", NULL);
    if (is_type(step, "Split") && pattern && member_is(step, "behavior", "Isolated") &&
        !reading->stages->whole_pieces) {
        reading->stages->whole_pieces = pattern;
        return 0;
    }
    return refuse("pre_tokenizer", step, "", err);
}

static int add_pattern(struct assay_stages *stages, const json_t *step, const char *pattern,
                       struct assay_error *err)
{
    if (!pattern || stages->pattern_count == ASSAY_MAX_PATTERNS)
        return refuse("pre_tokenizer", step, " with this pattern", err);
    stages->patterns[stages->pattern_count++] = pattern;
    return 0;
}

static int read_splitting(struct reading *reading, const json_t *step, struct assay_error *err)
{
    struct assay_stages *stages = reading->stages;
    if (reading->marks_spaces) /* the step would see the byte alphabet, not the text */
        return refuse("pre_tokenizer", step, " after ByteLevel", err);
    if (is_type(step, "ByteLevel")) {
        reading->marks_spaces = true;
        if (assay_json_flag(step, "add_prefix_space", false))
            return refuse("pre_tokenizer", step, " with add_prefix_space", err);
        if (!assay_json_flag(step, "use_regex", true))
            return 0;
        return add_pattern(stages, step, assay_gpt2_pattern, err);
    }
    if (is_type(step, "Digits") && assay_json_flag(step, "individual_digits", false))
        return add_pattern(stages, step, "\\p{N}", err);
    if (!is_type(step, "Split"))
        return refuse("pre_tokenizer", step, "", err);
    const json_t *pattern = json_object_get(step, "pattern");
    const bool inverted = assay_json_flag(step, "invert", false),
               joins_line_breaks = member_is(step, "behavior", "MergedWithNext") && !inverted &&
                                   member_is(pattern, "Regex", assay_line_breaks_pattern);
    if (member_is(step, "behavior", "Removed") && inverted)
        reading->keeps_matches = true;
    else if (!member_is(step, "behavior", "Isolated") && !joins_line_breaks)
        return refuse("pre_tokenizer", step, " with this behavior", err);
    return add_pattern(stages, step, assay_json_text(pattern, "Regex", NULL), err);
}

static int find_byte_level(struct reading *reading, const json_t *step, struct assay_error *err)
{
    (void)err;
    reading->stages->byte_level |= is_type(step, "ByteLevel");
    return 0;
}

static int add_end(struct assay_added_end *end, const json_t *step, const char *text,
                   const json_t *id, struct assay_error *err)
{
    if (end->text || !text)
        return refuse("post_processor", step, ", which adds more than a BOS and an EOS,", err);
    *end = (struct assay_added_end){true, text, id};
    return 0;
}

static int read_template(struct assay_stages *stages, const json_t *step, struct assay_error *err)
{
    const json_t *pieces = json_object_get(step, "single"), *piece;
    size_t index, texts = 0;
    json_array_foreach (pieces, index, piece) {
        if (json_object_get(piece, "Sequence")) {
            texts++;
            continue;
        }
        const char *name = assay_json_text(json_object_get(piece, "SpecialToken"), "id", "");
        const json_t *ids =
            json_object_get(json_object_get(json_object_get(step, "special_tokens"), name), "ids");
        if (add_end(texts ? &stages->last : &stages->first, step,
                    json_array_size(ids) > 1 ? NULL : name, json_array_get(ids, 0), err) != 0)
            return -1;
    }
    return texts == 1 ? 0 : refuse("post_processor", step, " with this template", err);
}

static int read_processor(struct reading *reading, const json_t *step, struct assay_error *err)
{
    struct assay_stages *stages = reading->stages;
    if (is_type(step, "ByteLevel")) {
        stages->first.decided = stages->last.decided = true;
        return 0;
    }
    if (is_type(step, "TemplateProcessing"))
        return read_template(stages, step, err);
    if (!is_type(step, "RobertaProcessing") && !is_type(step, "BertProcessing"))
        return refuse("post_processor", step, "", err);
    const json_t *cls = json_object_get(step, "cls"), *sep = json_object_get(step, "sep");
    if (add_end(&stages->first, step, json_string_value(json_array_get(cls, 0)),
                json_array_get(cls, 1), err) != 0)
        return -1;
    return add_end(&stages->last, step, json_string_value(json_array_get(sep, 0)),
                   json_array_get(sep, 1), err);
}

static int read_stage(struct reading *reading, const json_t *tokenizer, struct stage stage,
                      struct assay_error *err)
{
    const json_t *whole = assay_json_member(tokenizer, stage.name);
    return whole ? read_steps(reading, &stage, whole, err) : 0;
}

int assay_stages_read(struct assay_stages *stages, const json_t *tokenizer, struct assay_error *err)
{
    static const struct stage normalizer = {"normalizer", "normalizers", read_normalizer},
                              processor = {"post_processor", "processors", read_processor};
    struct stage splitter = {"pre_tokenizer", "pretokenizers", find_byte_level};
    struct reading reading = {.stages = stages};
    if (read_stage(&reading, tokenizer, splitter, err) != 0)
        return -1;
    splitter.read = stages->byte_level ? read_splitting : read_marking;
    if (read_stage(&reading, tokenizer, normalizer, err) != 0 ||
        read_stage(&reading, tokenizer, splitter, err) != 0 ||
        read_stage(&reading, tokenizer, processor, err) != 0)
        return -1;
    if (!reading.marks_spaces)
        return assay_fail(err, "its pre_tokenizer is not supported: it is neither ByteLevel nor "
                               "Metaspace, and no normalizer marks spaces");
    /* Each scheme of one pattern matches all of any text, so that nothing is dropped. */
    if (reading.keeps_matches && stages->pattern_count > 1)
        return assay_fail(err, "the pre_tokenizer Split with the behavior Removed is supported "
                               "only as the one pattern");
    return 0;
}

/* A line's end may be spelt as itself or as its escape. */
static bool same_pattern(const char *found, const char *ours)
{
    for (; *found; found++, ours++) {
        const char *escape = *found == '\n' ? "\\n" : *found == '\r' ? "\\r" : NULL;
        if (escape ? !assay_starts_with(ours++, escape) : *found != *ours)
            return false;
    }
    return !*ours;
}

bool assay_stages_follow(const struct assay_stages *stages, const struct assay_split_scheme *scheme)
{
    for (size_t i = 0; i < ASSAY_MAX_PATTERNS; i++) {
        const char *found = stages->patterns[i], *ours = scheme->patterns[i];
        if (!found || !ours)
            return !found && !ours;
        if (scheme->starts[i] ? !assay_starts_with(found, scheme->starts[i])
                              : !same_pattern(found, ours))
            return false;
    }
    return true;
}
