#include "base/unicode.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <string.h>
#include <utf8proc.h>

#include "base/text.h"

const char *assay_marked_encoding(const struct assay_buffer *text)
{
    /* UTF-32LE's mark starts with UTF-16LE's. */
    static const struct {
        struct assay_string mark;
        const char *encoding;
    } marks[] = {
        {{"\xef\xbb\xbf", 3}, "UTF-8"},    {{"\xff\xfe\0\0", 4}, "UTF-32LE"},
        {{"\0\0\xfe\xff", 4}, "UTF-32BE"}, {{"\xff\xfe", 2}, "UTF-16LE"},
        {{"\xfe\xff", 2}, "UTF-16BE"},
    };
    for (size_t i = 0; i < ASSAY_COUNT(marks); i++)
        if (text->size >= marks[i].mark.size &&
            memcmp(text->data, marks[i].mark.data, marks[i].mark.size) == 0)
            return marks[i].encoding;
    return NULL;
}

int assay_to_utf8(struct assay_buffer *out, const struct assay_buffer *text, const char *encoding,
                  struct assay_error *err)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return assay_fail(err, "iconv knows no encoding '%s'; iconv -l lists the names", encoding);
    char block[65536], *from = text->data;
    size_t left = text->size;
    int status = 0;
    for (bool ended = false; !ended && status == 0;) {
        char *to = block;
        size_t room = sizeof block;
        /* A call without input gives up a letter that was waiting for an accent. */
        ended = left == 0;
        if (iconv(converter, ended ? NULL : &from, &left, &to, &room) == (size_t)-1 &&
            errno != E2BIG)
            status = assay_fail(err, "it is not %s at offset %zu", encoding, text->size - left);
        assay_buffer_append(out, block, sizeof block - room);
    }
    iconv_close(converter);
    if (status != 0)
        return -1;
    return assay_buffer_check(out, err);
}

size_t assay_plain_utf8_size(const struct assay_buffer *text)
{
    size_t at = 0;
    while (at < text->size && text->data[at]) {
        utf8proc_int32_t code;
        const utf8proc_ssize_t length = utf8proc_iterate(
            (const utf8proc_uint8_t *)text->data + at, (utf8proc_ssize_t)(text->size - at), &code);
        if (length <= 0)
            break;
        at += (size_t)length;
    }
    return at;
}

void assay_drop_mark(struct assay_buffer *text)
{
    if (text->size && assay_starts_with(text->data, "\xef\xbb\xbf")) {
        text->size -= 3;
        memmove(text->data, text->data + 3, text->size + 1);
    }
}

/* NULL unless every other byte is mostly zero. */
static const char *unmarked_utf16(const struct assay_buffer *text)
{
    size_t sample = assay_min(text->size, 4096) / 2, zeros[2] = {0};
    for (size_t i = 0; i < 2 * sample; i++)
        zeros[i % 2] += text->data[i] == '\0';
    if (zeros[1] > sample / 2 && zeros[0] < sample / 8)
        return "UTF-16LE";
    if (zeros[0] > sample / 2 && zeros[1] < sample / 8)
        return "UTF-16BE";
    return NULL;
}

int assay_decode_unicode(struct assay_buffer *text, struct assay_error *err)
{
    const char *encoding = assay_marked_encoding(text);
    if (!encoding)
        encoding = unmarked_utf16(text);
    if (encoding && strcmp(encoding, "UTF-8") != 0) {
        struct assay_buffer out = {0};
        const int status = assay_to_utf8(&out, text, encoding, err);
        if (assay_buffer_replace(text, &out, err) != 0 || status != 0)
            return -1;
    }
    assay_drop_mark(text);
    return 0;
}

size_t assay_unify_newlines(struct assay_buffer *text)
{
    size_t kept = 0, size = text->size;
    for (size_t i = 0; i < size; i++)
        if (text->data[i] != '\r' || text->data[i + 1] != '\n')
            text->data[kept++] = text->data[i];
    text->size = kept;
    assay_buffer_puts(text, "");
    return size - kept;
}
