#include "base/unicode.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <string.h>

#include "base/text.h"

/* NULL if it is not UTF-16. */
static const char *utf16_order(const struct assay_buffer *text)
{
    size_t sample = assay_min(text->size, 4096) / 2, zeros[2] = {0};
    for (size_t i = 0; i < 2 * sample; i++)
        zeros[i % 2] += text->data[i] == '\0';
    if (assay_starts_with(text->data, "\xff\xfe") ||
        (zeros[1] > sample / 2 && zeros[0] < sample / 8))
        return "UTF-16LE";
    if (assay_starts_with(text->data, "\xfe\xff") ||
        (zeros[0] > sample / 2 && zeros[1] < sample / 8))
        return "UTF-16BE";
    return NULL;
}

static int from_utf16(struct assay_buffer *text, const char *order, struct assay_error *err)
{
    iconv_t converter = iconv_open("UTF-8", order);
    if ((intptr_t)converter == -1)
        return assay_fail_machine(err, "the C library cannot convert %s: %s", order,
                                  strerror(errno));
    struct assay_buffer out = {0};
    int status = assay_buffer_resize(&out, 2 * text->size, err);
    char *from = text->data, *to = out.data;
    size_t left = text->size, room = out.size;
    if (status == 0 && iconv(converter, &from, &left, &to, &room) == (size_t)-1)
        status = assay_fail(err, "it is %s, but is broken at byte %zu", order, text->size - left);
    iconv_close(converter);
    out.size -= room;
    return assay_buffer_replace(text, &out, err) != 0 ? -1 : status;
}

int assay_decode_unicode(struct assay_buffer *text, struct assay_error *err)
{
    const char *order = text->size ? utf16_order(text) : NULL;
    if (order && from_utf16(text, order, err) != 0)
        return -1;
    if (text->size && assay_starts_with(text->data, "\xef\xbb\xbf"))
        memmove(text->data, text->data + 3, (text->size -= 3) + 1);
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
