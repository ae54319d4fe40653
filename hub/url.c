#include "hub/url.h"

#include <ctype.h>
#include <curl/curl.h>
#include <string.h>
#include <strings.h>

bool assay_is_http_url(const char *url)
{
    return strncasecmp(url, "https://", 8) == 0 || strncasecmp(url, "http://", 7) == 0;
}

bool assay_same_origin(const char *a, const char *b)
{
    static const CURLUPart parts[] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT};
    CURLU *x = curl_url(), *y = curl_url();
    bool same = x && y && curl_url_set(x, CURLUPART_URL, a, 0) == CURLUE_OK &&
                curl_url_set(y, CURLUPART_URL, b, 0) == CURLUE_OK;
    for (size_t i = 0; same && i < ASSAY_COUNT(parts); i++) {
        char *p = NULL, *q = NULL;
        same = curl_url_get(x, parts[i], &p, CURLU_DEFAULT_PORT) == CURLUE_OK &&
               curl_url_get(y, parts[i], &q, CURLU_DEFAULT_PORT) == CURLUE_OK &&
               strcasecmp(p, q) == 0;
        curl_free(p);
        curl_free(q);
    }
    curl_url_cleanup(x);
    curl_url_cleanup(y);
    return same;
}

void assay_url_append(struct assay_buffer *url, const char *text, const char *keep)
{
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        if ((byte < 128 && isalnum(byte)) || strchr("-._~", byte) || strchr(keep, byte))
            assay_buffer_append(url, text, 1);
        else
            assay_buffer_printf(url, "%%%02X", byte);
    }
}

void assay_url_decode(struct assay_buffer *out, struct assay_string text)
{
    int size = 0;
    char *decoded = text.size ? curl_easy_unescape(NULL, text.data, (int)text.size, &size) : NULL;
    out->failed |= text.size && !decoded;
    assay_buffer_append(out, decoded, (size_t)size);
    curl_free(decoded);
}
