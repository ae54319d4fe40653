/* Strings, and text that comes from outside: repairing it and showing it safely. */
#ifndef ASSAY_BASE_TEXT_H
#define ASSAY_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

#include "base/memory.h"
#include "base/printable.h"

/* Bytes that someone else owns, not terminated. */
struct assay_string {
    const char *data;
    size_t size;
};

struct assay_string assay_string_of(const char *text);
bool assay_string_is(struct assay_string string, const char *text);
bool assay_starts_with(const char *text, const char *prefix);
bool assay_ends_with(const char *text, const char *suffix);

/* Steps `*word`, which starts as NULL, through words that each have a terminator. False at
 * the end. */
bool assay_next_word(const char **word, const struct assay_buffer *words);

/* Whether `text` is in the NULL-terminated `list`. */
bool assay_listed(const char *text, const char *const *list);

/* Appends `text` as assay_printable shows it, but newlines and tabs stay. */
void assay_append_printable_lines(struct assay_buffer *out, const char *text, size_t size);

/* Appends `text` to `out` with U+FFFD for each byte that is not UTF-8. Returns their number. */
size_t assay_repair_utf8(struct assay_buffer *out, const char *text, size_t size);

/* Frees `text`, and gives it the content of `with`. */
int assay_buffer_replace(struct assay_buffer *text, struct assay_buffer *with,
                         struct assay_error *err);

/* Appends `text` with every `from` replaced by `to`. */
void assay_append_replacing(struct assay_buffer *out, struct assay_string text, const char *from,
                            const char *to);

/* The length of the character that starts with `lead`, in valid UTF-8. */
static inline size_t assay_utf8_length(char lead)
{
    unsigned char byte = (unsigned char)lead;
    return 1 + (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);
}

/* Reads a whole number. `name` is the option that takes it, for the message. */
int assay_parse_count(size_t *value, const char *text, const char *name, size_t least, size_t most,
                      struct assay_error *err);

/* "144.8 MiB" and the like. Returns `out`. */
char *assay_format_bytes(char out[32], double bytes);

#endif
