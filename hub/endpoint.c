#include "hub/endpoint.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/blob.h"
#include "base/file.h"
#include "hub/hf_cache.h"
#include "hub/url.h"

static const char *either_setting(const char *name, const char *older_name)
{
    const char *value = assay_setting(name);
    return value ? value : assay_setting(older_name);
}

static bool is_on(const char *value)
{
    return value && (strchr("1tTyY", value[0]) || strcasecmp(value, "on") == 0);
}

bool assay_hub_is_offline(void)
{
    return is_on(either_setting("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
}

static void add_secret(struct assay_endpoint *endpoint, const char *text, size_t size)
{
    if (size == 0)
        return;
    assay_buffer_append(&endpoint->secrets, text, size);
    assay_buffer_append(&endpoint->secrets, "", 1);
}

/* Either half may be the secret one. */
static void add_halves(struct assay_endpoint *endpoint, const char *login, size_t size)
{
    const char *colon = memchr(login, ':', size), *password = colon ? colon + 1 : login + size;
    add_secret(endpoint, password, (size_t)(login + size - password));
    add_secret(endpoint, login, colon ? (size_t)(colon - login) : size);
}

static void take_login(struct assay_endpoint *endpoint, struct assay_string spelt)
{
    struct assay_buffer *login = &endpoint->login;
    assay_url_decode(login, spelt);
    if (!memchr(spelt.data, ':', spelt.size))
        assay_buffer_puts(login, ":");
    if (login->failed)
        return;
    json_t *base64 = assay_blob_json(login->data, login->size);
    add_secret(endpoint, assay_json_bytes(base64).data, assay_json_bytes(base64).size);
    json_decref(base64);
    add_halves(endpoint, spelt.data, spelt.size);
    add_halves(endpoint, login->data, login->size);
}

static void take_token(struct assay_endpoint *endpoint, const char *text)
{
    text += strspn(text, " \t\r\n");
    const size_t size = strcspn(text, " \t\r\n");
    assay_buffer_append(&endpoint->token, text, size);
    add_secret(endpoint, text, size);
}

static int fail_address(struct assay_error *err)
{
    return assay_fail(err, "HF_ENDPOINT is not of the form http[s]://[USER:PASSWORD@]HOST[/PATH]; "
                           "in a password, write / ? and # as %%2F, %%3F and %%23");
}

int assay_endpoint_parse(struct assay_endpoint *endpoint, const char *address, const char *token,
                         struct assay_error *err)
{
    if (!assay_is_http_url(address) || strpbrk(address, "?#"))
        return fail_address(err);
    const char *start = strstr(address, "://") + 3, *path = start + strcspn(start, "/"),
               *at = strrchr(start, '@'), *host = at ? at + 1 : start;
    /* After a slash in a password, what looks like the host would be part of the login. */
    if (host >= path || (size_t)(path - host) >= sizeof endpoint->host)
        return fail_address(err);
    size_t path_size = strlen(path);
    while (path_size && path[path_size - 1] == '/')
        path_size--;
    snprintf(endpoint->host, sizeof endpoint->host, "%.*s", (int)(path - host), host);
    assay_buffer_printf(&endpoint->url, "%.*s%s%.*s", (int)(start - address), address,
                        endpoint->host, (int)path_size, path);
    take_token(endpoint, token);
    add_secret(endpoint, path, path_size);
    if (at && at > start)
        take_login(endpoint, (struct assay_string){start, (size_t)(at - start)});
    if (assay_buffer_check(&endpoint->url, err) != 0 ||
        assay_buffer_check(&endpoint->login, err) != 0 ||
        assay_buffer_check(&endpoint->token, err) != 0 ||
        assay_buffer_check(&endpoint->secrets, err) != 0)
        return -1;
    if (!assay_same_origin(endpoint->url.data, endpoint->url.data)) /* libcurl cannot parse it */
        return fail_address(err);
    return 0;
}

/* Leaves `saved` empty if `hf auth login` has saved nothing that can be read. */
static void read_saved_token(struct assay_buffer *saved)
{
    char path[PATH_MAX];
    struct assay_error ignored;
    if ((assay_path_setting(path, "HF_TOKEN_PATH") || assay_hf_home_path(path, "token")) &&
        assay_read_edited_file(saved, path, ASSAY_MAX_TYPED_BYTES, &ignored) != 0)
        assay_buffer_free(saved);
}

int assay_endpoint_read(struct assay_endpoint *endpoint, struct assay_error *err)
{
    const char *address = assay_setting("HF_ENDPOINT"),
               *token = either_setting("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    struct assay_buffer saved = {0};
    if (is_on(assay_setting("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) {
        token = NULL;
    } else if (!token || !token[strspn(token, " \t\r\n")]) {
        read_saved_token(&saved);
        token = saved.data;
    }
    const int status = assay_endpoint_parse(endpoint, address ? address : "https://huggingface.co",
                                            token ? token : "", err);
    assay_buffer_free(&saved);
    return status;
}

/* The length of the longest secret that `text` starts with, or 0. */
static size_t secret_size(const struct assay_endpoint *endpoint, const char *text)
{
    size_t longest = 0;
    for (const char *secret = NULL; assay_next_word(&secret, &endpoint->secrets);)
        if (assay_starts_with(text, secret))
            longest = assay_max(longest, strlen(secret));
    return longest;
}

/* The length of the login, or of the query, if one starts at `at` in `words`; or 0. */
static size_t private_part_size(const char *words, const char *at)
{
    const size_t word = strcspn(at, " \t");
    if (at > words && at[-1] == '?')
        return memchr(at, '=', word) ? word : 0;
    if (at - words < 3 || !assay_starts_with(at - 3, "://"))
        return 0;
    const char *end = memrchr(at, '@', word);
    return end ? (size_t)(end - at) : 0;
}

void assay_append_redacted(struct assay_buffer *out, const struct assay_endpoint *endpoint,
                           const char *words)
{
    for (const char *at = words; *at;) {
        const size_t hidden = assay_max(secret_size(endpoint, at), private_part_size(words, at));
        if (hidden)
            assay_buffer_puts(out, "***");
        else
            assay_buffer_append(out, at, 1);
        at += assay_max(hidden, 1);
    }
}

void assay_endpoint_free(struct assay_endpoint *endpoint)
{
    assay_buffer_free(&endpoint->url);
    assay_buffer_free(&endpoint->login);
    assay_buffer_free(&endpoint->token);
    assay_buffer_free(&endpoint->secrets);
}
