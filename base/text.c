#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

struct assay_string assay_string_of(const char *text)
{
    return (struct assay_string){text, strlen(text)};
}

bool assay_string_is(struct assay_string string, const char *text)
{
    return string.size == strlen(text) && memcmp(string.data, text, string.size) == 0;
}

bool assay_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool assay_ends_with(const char *text, const char *suffix)
{
    size_t size = strlen(text), tail = strlen(suffix);
    return size >= tail && strcmp(text + size - tail, suffix) == 0;
}

bool assay_listed(const char *text, const char *const *list)
{
    for (; *list; list++)
        if (strcmp(text, *list) == 0)
            return true;
    return false;
}

/* The length of the character at `text`, or 0 if the bytes there are not one. */
static size_t next_character(utf8proc_int32_t *code, const char *text, size_t size)
{
    utf8proc_ssize_t length =
        utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)size, code);
    return length > 0 ? (size_t)length : 0;
}

void assay_append_printable_lines(struct assay_buffer *out, const char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        utf8proc_int32_t code;
        char shown[16];
        size_t length = assay_max(next_character(&code, text + at, size - at), 1);
        if (text[at] == '\n' || text[at] == '\t')
            assay_buffer_append(out, text + at, 1);
        else
            assay_buffer_puts(out, assay_printable(shown, sizeof shown, text + at, length));
        at += length;
    }
}

size_t assay_repair_utf8(struct assay_buffer *out, const char *text, size_t size)
{
    size_t strays = 0, clean_from = 0;
    for (size_t at = 0; at < size;) {
        utf8proc_int32_t code;
        size_t length = next_character(&code, text + at, size - at);
        if (length) {
            at += length;
            continue;
        }
        assay_buffer_append(out, text + clean_from, at - clean_from);
        assay_buffer_puts(out, "\xef\xbf\xbd");
        clean_from = ++at;
        strays++;
    }
    assay_buffer_append(out, text + clean_from, size - clean_from);
    return strays;
}

void assay_append_replacing(struct assay_buffer *out, struct assay_string text, const char *from,
                            const char *to)
{
    const char *at = text.data, *end = text.data + text.size, *found;
    while ((found = memmem(at, (size_t)(end - at), from, strlen(from)))) {
        assay_buffer_append(out, at, (size_t)(found - at));
        assay_buffer_puts(out, to);
        at = found + strlen(from);
    }
    assay_buffer_append(out, at, (size_t)(end - at));
}

char *assay_format_bytes(char out[32], double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    static const int decimals[] = {0, 1, 1, 2, 2};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < ASSAY_COUNT(units); unit++)
        bytes /= 1024;
    snprintf(out, 32, "%.*f %s", decimals[unit], bytes, units[unit]);
    return out;
}

int assay_buffer_replace(struct assay_buffer *text, struct assay_buffer *with,
                         struct assay_error *err)
{
    assay_buffer_puts(with, "");
    assay_buffer_free(text);
    *text = *with;
    return assay_buffer_check(text, err);
}

bool assay_next_word(const char **word, const struct assay_buffer *words)
{
    if (*word)
        *word += strlen(*word) + 1;
    else
        *word = words->data;
    return words->size && *word < words->data + words->size;
}

int assay_parse_count(size_t *value, const char *text, const char *name, size_t least, size_t most,
                      struct assay_error *err)
{
    char *end;
    errno = 0;
    unsigned long long number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || number < least || number > most)
        return assay_fail(err, "%s takes a whole number from %zu to %zu, not '%s'", name, least,
                          most, text);
    *value = number;
    return 0;
}
