#include "base/printable.h"

#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

char *assay_printable(char *out, size_t capacity, const char *text, size_t size)
{
    size_t used = 0;
    for (size_t at = 0; at < size && used + 5 <= capacity;) {
        utf8proc_int32_t code;
        const utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)text + at,
                                                         (utf8proc_ssize_t)(size - at), &code);
        if (length > 0 && utf8proc_category(code) != UTF8PROC_CATEGORY_CC) {
            memcpy(out + used, text + at, (size_t)length);
            used += (size_t)length;
            at += (size_t)length;
            continue;
        }
        unsigned char byte = (unsigned char)text[at++];
        if (byte == '\n' || byte == '\t')
            used += (size_t)snprintf(out + used, 5, "\\%c", byte == '\n' ? 'n' : 't');
        else
            used += (size_t)snprintf(out + used, 5, "\\x%02x", byte);
    }
    out[used] = '\0';
    return out;
}
