#include "base/blob.h"

#include <limits.h>
#include <openssl/evp.h>

json_t *assay_blob_json(const void *bytes, size_t size)
{
    if (size >= INT_MAX / 2)
        return NULL;
    char *text = malloc(4 * assay_ceil_div(size, 3) + 1);
    if (!text)
        return NULL;
    const int length = EVP_EncodeBlock((unsigned char *)text, bytes, (int)size);
    json_t *blob = json_stringn_nocheck(text, (size_t)length);
    free(text);
    return blob;
}

int assay_blob_read(struct assay_buffer *out, const json_t *blob, size_t size,
                    struct assay_error *err)
{
    const struct assay_string text = assay_json_bytes(blob);
    const size_t start = out->size, padded = text.size / 4 * 3;
    if (text.size > INT_MAX || text.size % 4 || size > padded || padded - size > 2)
        return assay_fail(err, "its saved numbers are missing, or too many or too few");
    if (assay_buffer_resize(out, start + padded, err) != 0)
        return -1;
    if (EVP_DecodeBlock((unsigned char *)out->data + start, (const unsigned char *)text.data,
                        (int)text.size) != (int)padded)
        return assay_fail(err, "its saved numbers are damaged");
    return assay_buffer_resize(out, start + size, err);
}
