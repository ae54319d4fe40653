#include "datasets/texts.h"

#include <string.h>

#include "base/file.h"
#include "base/inflate.h"
#include "base/progress.h"
#include "base/text.h"
#include "base/unicode.h"
#include "datasets/json_lines.h"
#include "datasets/wikitext.h"

/* sample.txt, which a language model wrote for this project. The build turns it into numbers. */
static const unsigned char sample[] = {
#include "datasets/sample.inc"
};

static int read_sample(struct assay_buffer *out, struct assay_error *err)
{
    assay_buffer_append(out, sample, sizeof sample);
    return assay_buffer_check(out, err);
}

static const struct named_text {
    const char *name;
    int (*read)(struct assay_buffer *out, struct assay_error *err);
} named_texts[] = {
    {"wikitext2", assay_wikitext_read},
    {"sample", read_sample},
};

static const struct named_text *find_named(const char *spec)
{
    for (size_t i = 0; i < ASSAY_COUNT(named_texts); i++)
        if (strcmp(spec, named_texts[i].name) == 0 ||
            (strcasecmp(spec, named_texts[i].name) == 0 && !assay_exists(spec)))
            return &named_texts[i];
    return NULL;
}

bool assay_text_is_named(const char *spec)
{
    return find_named(spec) != NULL;
}

static int read_raw(struct assay_buffer *raw, const char *spec, struct assay_error *err)
{
    const struct named_text *named = find_named(spec);
    if (named)
        return named->read(raw, err);
    if (!assay_exists(spec))
        return assay_fail(
            err, "%s: no such text file, and not one of the names wikitext2 and sample", spec);
    return assay_read_file(raw, spec, ASSAY_MAX_TEXT_BYTES, err);
}

static bool is_json_lines(const char *name)
{
    static const char *const endings[] = {".jsonl",  ".jsonl.gz",  ".jsonl.zst",
                                          ".ndjson", ".ndjson.gz", ".ndjson.zst"};
    for (size_t i = 0; i < ASSAY_COUNT(endings); i++)
        if (strlen(name) >= strlen(endings[i]) &&
            strcasecmp(name + strlen(name) - strlen(endings[i]), endings[i]) == 0)
            return true;
    return false;
}

static int decode(struct assay_buffer *text, struct assay_text_spec spec, struct assay_error *err)
{
    const char *field = !spec.field && is_json_lines(spec.name) ? "text" : spec.field;
    if (assay_inflate(text, ASSAY_MAX_TEXT_BYTES, err) != 0 ||
        ((!spec.raw || field) && assay_decode_unicode(text, err) != 0) ||
        (field && assay_join_json_lines(text, field, err) != 0))
        return assay_fail_in(err, spec.name);
    size_t changed = spec.raw ? 0 : assay_unify_newlines(text);
    if (changed)
        assay_note("%s: %zu CRLF line end(s) were read as LF; --raw keeps them, as llama.cpp does",
                   spec.name, changed);
    return 0;
}

int assay_text_load(struct assay_buffer *out, struct assay_text_spec spec, struct assay_error *err)
{
    struct assay_buffer raw = {0};
    int status = read_raw(&raw, spec.name, err) != 0 ? -1 : decode(&raw, spec, err);
    if (status == 0) {
        size_t size = raw.size - (raw.size && raw.data[raw.size - 1] == '\n');
        size_t strays = assay_repair_utf8(out, raw.data, size);
        if (strays)
            assay_note("%s: %zu byte(s) that are not UTF-8 were replaced by U+FFFD", spec.name,
                       strays);
        status = assay_buffer_check(out, err);
    }
    assay_buffer_free(&raw);
    return status;
}
