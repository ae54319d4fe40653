#include "hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/progress.h"
#include "base/text.h"

enum {
    MAX_REDIRECTS = 10,
    MAX_URL = 8192,
    MAX_TRIES = 5,   /* of a server that is busy */
    MOST_WAIT = 300, /* seconds */
};

struct transfer {
    CURL *curl;
    const struct assay_request *request;
    struct assay_reply *reply;
    struct assay_reply plain; /* ETag and Content-Length, which X-Linked-* headers override */
    uint64_t received;
    bool refused; /* by the receiver, which has filled `err` */
    struct assay_error *err;
};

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

/* If `line` is the header `name`, copies its value without quotes or a weak tag's mark. */
static bool header_value(char out[80], const char *line, const char *name)
{
    if (strncasecmp(line, name, strlen(name)) != 0)
        return false;
    const char *value = line + strlen(name);
    value += strspn(value, " \t");
    value += assay_starts_with(value, "W/") ? 2 : 0;
    value += *value == '"';
    snprintf(out, 80, "%.*s", (int)strcspn(value, "\"\r\n"), value);
    return true;
}

static size_t on_header(char *bytes, size_t unit, size_t count, void *context)
{
    struct transfer *transfer = context;
    char line[256], number[80];
    snprintf(line, sizeof line, "%.*s", (int)assay_min(unit * count, sizeof line - 1), bytes);
    header_value(transfer->reply->commit, line, "x-repo-commit:");
    header_value(transfer->reply->digest, line, "x-linked-etag:");
    header_value(transfer->plain.digest, line, "etag:");
    if (header_value(number, line, "x-linked-size:"))
        transfer->reply->size = strtoll(number, NULL, 10);
    if (header_value(number, line, "content-length:"))
        transfer->plain.size = strtoll(number, NULL, 10);
    return unit * count;
}

static size_t on_body(char *bytes, size_t unit, size_t count, void *context)
{
    struct transfer *transfer = context;
    const struct assay_request *request = transfer->request;
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status != 200 && status != 206)
        return unit * count;
    /* A server that ignores the range sends the file from its start. */
    uint64_t offset = (status == 206 ? request->offset : 0) + transfer->received;
    transfer->refused =
        request->receive(request->context, offset, bytes, unit * count, transfer->err) != 0;
    transfer->received += unit * count;
    return transfer->refused ? 0 : unit * count;
}

static bool same_origin(const char *a, const char *b)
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

static void configure(struct transfer *transfer)
{
    CURL *curl = transfer->curl;
    const char *authorities = assay_setting("CURL_CA_BUNDLE");
    if (!authorities)
        authorities = assay_setting("SSL_CERT_FILE");
    if (authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    if (transfer->request->offset) {
        char range[32];
        snprintf(range, sizeof range, "%" PRIu64 "-", transfer->request->offset);
        curl_easy_setopt(curl, CURLOPT_RANGE, range);
    }
    curl_easy_setopt(curl, CURLOPT_NOBODY, transfer->request->receive ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "assay");
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 20L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 60L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
}

static int judge_status(const char *url, long status, struct assay_error *err)
{
    if (status == 200 || status == 206)
        return 0;
    if (status == 401)
        return assay_fail(err, "%s: HTTP 401; check the name, or set HF_TOKEN if it is private",
                          url);
    if (status == 403)
        return assay_fail(err,
                          "%s: HTTP 403; access is denied. If it is gated, it needs its terms "
                          "accepted and HF_TOKEN set",
                          url);
    if (status == 404)
        return assay_fail(err, "%s: HTTP 404; check the name and the revision", url);
    if (status == 429)
        return assay_fail_machine(
            err,
            "%s: HTTP 429; too many requests. Try again later, or set HF_TOKEN for a higher limit",
            url);
    return assay_fail_machine(err, "%s: HTTP %ld; try again later", url, status);
}

static int follow(struct transfer *transfer, struct assay_error *err)
{
    const struct assay_request *request = transfer->request;
    struct assay_reply *reply = transfer->reply;
    char url[MAX_URL];
    const char *next = request->url;
    for (int hop = 0; hop <= MAX_REDIRECTS; hop++) {
        if (strlen(next) >= sizeof url ||
            (strncasecmp(next, "https://", 8) != 0 && strncasecmp(next, "http://", 7) != 0))
            return assay_fail(err, "%.200s: not a usable http or https address", next);
        snprintf(url, sizeof url, "%s", next);
        transfer->plain = (struct assay_reply){.size = -1};
        curl_easy_setopt(transfer->curl, CURLOPT_URL, url);
        curl_easy_setopt(transfer->curl, CURLOPT_XOAUTH2_BEARER,
                         same_origin(url, request->url) ? request->token : NULL);
        CURLcode code = curl_easy_perform(transfer->curl);
        curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &reply->status);
        if (transfer->refused)
            return -1;
        if (code != CURLE_OK) {
            reply->interrupted = transfer->received > 0;
            return assay_fail_machine(err, "%s: %s", request->url, curl_easy_strerror(code));
        }
        curl_easy_getinfo(transfer->curl, CURLINFO_REDIRECT_URL, &next);
        if (!next)
            return judge_status(request->url, reply->status, err);
        /* The hub has described the file; its storage need not be asked. */
        if (!request->receive && reply->digest[0] && reply->size >= 0)
            return 0;
    }
    return assay_fail_machine(err, "%s: too many redirects", request->url);
}

/* Waits as long as a busy server asks, or else twice as long each time. */
static int persist(struct transfer *transfer, struct assay_error *err)
{
    for (int tries = 1;; tries++) {
        *transfer->reply = (struct assay_reply){.size = -1};
        const int status = follow(transfer, err);
        const long code = transfer->reply->status;
        curl_off_t asked = 0;
        curl_easy_getinfo(transfer->curl, CURLINFO_RETRY_AFTER, &asked);
        if ((code != 429 && code != 503) || tries == MAX_TRIES || asked > MOST_WAIT)
            return status;
        const unsigned seconds = asked > 0 ? (unsigned)asked : 1u << tries;
        assay_note("the server is busy (HTTP %ld); trying again in %u s", code, seconds);
        sleep(seconds);
    }
}

int assay_http(struct assay_reply *reply, const struct assay_request *request,
               struct assay_error *err)
{
    *reply = (struct assay_reply){.size = -1};
    struct transfer transfer = {
        .curl = curl_easy_init(), .request = request, .reply = reply, .err = err};
    if (!transfer.curl)
        return assay_fail_machine(err, "libcurl does not start");
    configure(&transfer);
    int status = persist(&transfer, err);
    curl_easy_cleanup(transfer.curl);
    if (!reply->digest[0])
        memcpy(reply->digest, transfer.plain.digest, sizeof reply->digest);
    if (reply->size < 0)
        reply->size = transfer.plain.size;
    return status;
}
