#include "gguf/naming.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"

enum {
    MAX_NAME = 160
};

/* 135M, 1.5b or 8x7B. */
static bool is_size(const char *word, size_t size)
{
    return size >= 2 && isdigit((unsigned char)word[0]) &&
           strspn(word, "0123456789.x") == size - 1 && strchr("KMBTmb", word[size - 1]);
}

static void set_size_label(struct assay_source *source)
{
    static const char units[] = "KMBT";
    double count = (double)assay_source_weights(source) / 1000;
    size_t unit = 0;
    for (; count >= 999.5 && units[unit + 1]; unit++)
        count /= 1000;
    char label[32];
    snprintf(label, sizeof label, "%.*f%c", count < 9.95, count, units[unit]);
    assay_keys_set_text(&source->keys, "general.size_label", label);
}

/* llama.cpp tokenizes differently if general.name holds "phi-3", "phi3" or "modern-bert". Spaces
 * keep a fine-tune that is merely named so from being taken for one of those. */
static void set_display_name(struct assay_keys *keys, const char *name)
{
    char spaced[2 * MAX_NAME];
    size_t size = 0;
    for (const char *c = name; *c; c++) {
        if (*c == '3' && c - name >= 3 && strncasecmp(c - 3, "phi", 3) == 0)
            spaced[size++] = ' ';
        spaced[size++] = (char)(*c == '-' ? ' ' : *c);
    }
    spaced[size] = '\0';
    assay_keys_set_text(keys, "general.name", spaced);
}

void assay_set_name(struct assay_source *source, const char *name)
{
    char text[MAX_NAME];
    assay_printable(text, sizeof text, name, strlen(name));
    set_display_name(&source->keys, text);
    char *dash = strchr(text, '-');
    while (dash && !is_size(dash + 1, strcspn(dash + 1, "-")))
        dash = strchr(dash + 1, '-');
    if (dash) {
        char *rest = strchr(dash + 1, '-');
        *dash = '\0';
        if (rest) {
            *rest = '\0';
            assay_keys_set_text(&source->keys, "general.finetune", rest + 1);
        }
        char *unit = dash + strlen(dash + 1);
        *unit = (char)toupper((unsigned char)*unit);
        assay_keys_set_text(&source->keys, "general.size_label", dash + 1);
    } else {
        set_size_label(source);
    }
    assay_keys_set_text(&source->keys, "general.basename", text);
}

/* Any run of other characters becomes one dash, and the stem never starts with a dash or a dot. */
static void append_words(struct assay_buffer *out, size_t start, const char *text, size_t size)
{
    bool gap = true;
    for (size_t i = 0; i < size && out->size - start < MAX_NAME; i++) {
        unsigned char c = (unsigned char)text[i];
        if (c >= 128 || !(isalnum(c) || c == '_' || (c == '.' && out->size > start))) {
            gap = true;
            continue;
        }
        assay_buffer_puts(out, gap && out->size > start ? "-" : "");
        assay_buffer_append(out, &c, 1);
        gap = false;
    }
}

bool assay_is_projector(const struct assay_source *source)
{
    return strcmp(assay_keys_text(&source->keys, "general.type", ""), "mmproj") == 0;
}

/* Whether the size label counts a projector's own weights, and so says nothing of its model. */
static bool has_own_size(const struct assay_source *source)
{
    const char *label = assay_keys_text(&source->keys, "general.size_label", "");
    for (const char *at = assay_keys_text(&source->keys, "general.name", ""); *at; at++)
        if (strncasecmp(at, label, strlen(label)) == 0)
            return false;
    return assay_is_projector(source);
}

void assay_append_file_stem(struct assay_buffer *out, const struct assay_source *source)
{
    static const char *const parts[] = {"general.basename", "general.size_label",
                                        "general.finetune", "general.version"};
    if (assay_is_projector(source))
        assay_buffer_puts(out, "mmproj-");
    size_t start = out->size;
    bool in_parts = assay_keys_text(&source->keys, parts[0], NULL);
    for (size_t i = 0; i < (in_parts ? ASSAY_COUNT(parts) : 1); i++) {
        const char *text = assay_keys_text(&source->keys, in_parts ? parts[i] : "general.name", "");
        if (strcmp(parts[i], "general.size_label") != 0 || !has_own_size(source))
            append_words(out, start, text, strlen(text));
    }
    const char *file = assay_base_name(source->name);
    if (assay_is_projector(source) && assay_starts_with(file, "mmproj-"))
        file += strlen("mmproj-");
    if (out->size == start)
        append_words(out, start, file, strlen(file) - (assay_ends_with(file, ".gguf") ? 5 : 0));
    if (out->size == start)
        assay_buffer_puts(out, "model");
}
