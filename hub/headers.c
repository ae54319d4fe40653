#include "hub/headers.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

enum {
    MAX_LINE = 8192,
    MAX_DIGITS = 18,
};

void assay_headers_clear(struct assay_headers *headers)
{
    *headers = (struct assay_headers){.length = -1, .linked_size = -1, .rate_limit_wait = -1};
}

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

static void copy_whole(char *out, size_t capacity, const char *text, size_t size)
{
    snprintf(out, capacity, "%.*s", size < capacity ? (int)size : 0, text);
}

static void copy_tag(char out[80], const char *value)
{
    value += assay_starts_with(value, "W/") ? 2 : 0;
    value += *value == '"';
    copy_whole(out, 80, value, strcspn(value, "\""));
}

/* -1 unless `text` starts with a digit. */
static int64_t number_at(const char *text)
{
    const size_t digits = strspn(text, "0123456789");
    if (digits > MAX_DIGITS)
        return INT64_MAX;
    return digits ? strtoll(text, NULL, 10) : -1;
}

/* The value of `name` in one item of a list, such as "api";r=0;t=55. NULL if it has none. */
static const char *parameter(const char *item, const char *name)
{
    while ((item = strchr(item, ';'))) {
        item = skip_blanks(item + 1);
        if (strncasecmp(item, name, strlen(name)) != 0)
            continue;
        const char *equals = skip_blanks(item + strlen(name));
        if (*equals == '=')
            return skip_blanks(equals + 1);
    }
    return NULL;
}

/* Each quota has `r` requests left, and is renewed in `t` seconds. */
static void read_rate_limit(struct assay_headers *headers, char *value)
{
    for (const char *quota; (quota = strsep(&value, ","));) {
        const char *left = parameter(quota, "r"), *wait = parameter(quota, "t");
        if (wait && (!left || number_at(left) == 0) && number_at(wait) > headers->rate_limit_wait)
            headers->rate_limit_wait = number_at(wait);
    }
}

/* Each link is <ADDRESS>; rel="WORD". */
static void read_links(struct assay_headers *headers, char *value)
{
    for (const char *link; (link = strsep(&value, "<"));) {
        const char *end = strchr(link, '>'), *relation = end ? parameter(end, "rel") : NULL;
        if (!relation || strncasecmp(relation + (*relation == '"'), "next", 4) != 0)
            continue;
        const char *query = memchr(link, '?', (size_t)(end - link));
        headers->has_next_page = true;
        if (query)
            copy_whole(headers->next_query, sizeof headers->next_query, query + 1,
                       (size_t)(end - query - 1));
    }
}

void assay_headers_add(struct assay_headers *headers, struct assay_string line)
{
    char name[MAX_LINE];
    while (line.size && strchr(" \t\r\n", line.data[line.size - 1]))
        line.size--;
    if (line.size >= sizeof name)
        return;
    memcpy(name, line.data, line.size);
    name[line.size] = '\0';
    if (assay_starts_with(name, "HTTP/"))
        assay_headers_clear(headers);
    char *value = strchr(name, ':');
    if (!value)
        return;
    *value++ = '\0';
    value += strspn(value, " \t");

    if (strcasecmp(name, "Content-Length") == 0)
        headers->length = number_at(value);
    else if (strcasecmp(name, "X-Linked-Size") == 0)
        headers->linked_size = number_at(value);
    else if (strcasecmp(name, "ETag") == 0)
        copy_tag(headers->etag, value);
    else if (strcasecmp(name, "X-Linked-ETag") == 0)
        copy_tag(headers->linked_etag, value);
    else if (strcasecmp(name, "X-Repo-Commit") == 0)
        copy_tag(headers->commit, value);
    else if (strcasecmp(name, "X-Error-Code") == 0)
        copy_tag(headers->error_code, value);
    else if (strcasecmp(name, "X-Error-Message") == 0)
        copy_whole(headers->error_message, sizeof headers->error_message, value, strlen(value));
    else if (strcasecmp(name, "RateLimit") == 0)
        read_rate_limit(headers, value);
    else if (strcasecmp(name, "Link") == 0)
        read_links(headers, value);
}
