#include "hub/hub.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/output.h"
#include "base/progress.h"
#include "base/text.h"
#include "hub/download.h"
#include "hub/http.h"

void assay_hub_endpoint(struct assay_buffer *url)
{
    const char *endpoint = assay_setting("HF_ENDPOINT");
    if (!endpoint)
        endpoint = "https://huggingface.co";
    size_t size = strlen(endpoint);
    while (size && endpoint[size - 1] == '/')
        size--;
    assay_buffer_append(url, endpoint, size);
}

/* `name` in the folder of Hugging Face's own tools. False if there can be none. */
static bool home_path(char out[PATH_MAX], const char *name)
{
    static const char *const roots[][2] = {
        {"HF_HOME", ""}, {"XDG_CACHE_HOME", "/huggingface"}, {"HOME", "/.cache/huggingface"}};
    struct assay_error ignored;
    for (size_t i = 0; i < ASSAY_COUNT(roots); i++) {
        const char *root = assay_setting(roots[i][0]);
        if (root)
            return assay_path(out, &ignored, "%s%s/%s", root, roots[i][1], name) == 0;
    }
    return false;
}

/* `kind`/`name` in their cache of this repository. False if it is not there. */
static bool their_path(char out[PATH_MAX], const struct assay_hub *hub, const char *kind,
                       const char *name)
{
    char home[PATH_MAX];
    struct assay_error ignored;
    const char *cache = assay_setting("HF_HUB_CACHE");
    if (!cache && !home_path(home, "hub"))
        return false;
    int owner = (int)strcspn(hub->repo, "/");
    return assay_path(out, &ignored, "%s/models--%.*s--%s/%s/%s", cache ? cache : home, owner,
                      hub->repo, hub->repo + owner + 1, kind, name) == 0 &&
           assay_exists(out);
}

static int our_path(char out[PATH_MAX], const struct assay_hub *hub, const char *kind,
                    const char *name, struct assay_error *err)
{
    char inner[PATH_MAX];
    if (assay_path(inner, err, "hub/%s/%s/%s", hub->repo, kind, name) != 0)
        return -1;
    return assay_cache_path(out, inner, err);
}

/* The first word of a small file, or "". */
static void read_word(char *out, size_t capacity, const char *path)
{
    struct assay_buffer text = {0};
    struct assay_error ignored;
    out[0] = '\0';
    if (assay_read_edited_file(&text, path, ASSAY_MAX_TYPED_BYTES, &ignored) == 0)
        snprintf(out, capacity, "%.*s", (int)strcspn(text.data, " \t\n"), text.data);
    assay_buffer_free(&text);
}

static int parse_spec(struct assay_hub *hub, const char *spec, struct assay_error *err)
{
    size_t size = strcspn(spec, "@"), slashes = 0;
    const char *revision = spec[size] ? spec + size + 1 : "main";
    bool good = size < sizeof hub->repo && strlen(revision) < sizeof hub->revision;
    snprintf(hub->repo, sizeof hub->repo, "%.*s", (int)size, spec);
    snprintf(hub->revision, sizeof hub->revision, "%s", revision);
    for (const char *c = hub->repo; *c; c++) {
        slashes += *c == '/';
        good = good && (isalnum((unsigned char)*c) || strchr("-_./", *c));
    }
    if (!good || slashes != 1 || !assay_is_inner_path(hub->repo) ||
        assay_ends_with(hub->repo, "/") || !assay_is_inner_path(revision))
        return assay_fail(err, "hf:%s: expected hf:OWNER/NAME or hf:OWNER/NAME@REVISION", spec);
    return 0;
}

static const char *token_of(const struct assay_hub *hub)
{
    return hub->token[0] ? hub->token : NULL;
}

/* Asks the server about `name`, leaving its address in `url`. */
static int inquire(struct assay_reply *reply, struct assay_buffer *url, const struct assay_hub *hub,
                   const char *name, struct assay_error *err)
{
    *reply = (struct assay_reply){0};
    assay_hub_endpoint(url);
    assay_buffer_printf(url, "/%s/resolve/", hub->repo);
    assay_url_append(url, hub->commit[0] ? hub->commit : hub->revision, "");
    assay_buffer_puts(url, "/");
    assay_url_append(url, name, "/");
    if (assay_buffer_check(url, err) != 0)
        return -1;
    return assay_http(reply, &(struct assay_request){.url = url->data, .token = token_of(hub)},
                      err);
}

static bool find_earlier_download(struct assay_hub *hub)
{
    char path[PATH_MAX], commit[sizeof hub->revision];
    struct assay_error ignored;
    if (our_path(path, hub, "refs", hub->revision, &ignored) == 0) {
        read_word(commit, sizeof commit, path);
        if (assay_is_inner_path(commit) &&
            our_path(hub->folder, hub, "snapshots", commit, &ignored) == 0 &&
            assay_is_folder(hub->folder))
            return true;
    }
    snprintf(commit, sizeof commit, "%s", hub->revision);
    if (their_path(path, hub, "refs", hub->revision))
        read_word(commit, sizeof commit, path);
    return assay_is_digest(commit) && their_path(hub->folder, hub, "snapshots", commit);
}

static const char *snapshot_name(const struct assay_hub *hub)
{
    return hub->commit[0] ? hub->commit : hub->revision;
}

int assay_hub_open(struct assay_hub *hub, const char *spec, struct assay_error *err)
{
    char path[PATH_MAX];
    *hub = (struct assay_hub){0};
    if (parse_spec(hub, spec, err) != 0)
        return -1;
    const char *token = assay_setting("HF_TOKEN"), *offline = assay_setting("HF_HUB_OFFLINE");
    if (token)
        snprintf(hub->token, sizeof hub->token, "%.*s", (int)strcspn(token, "\r\n"), token);
    else if (home_path(path, "token"))
        read_word(hub->token, sizeof hub->token, path);

    struct assay_reply reply = {0};
    struct assay_buffer url = {0};
    int status =
        offline && strchr("1tTyY", offline[0])
            ? assay_fail_machine(err, "hf:%s: not downloaded, and HF_HUB_OFFLINE is set", spec)
            : inquire(&reply, &url, hub, "config.json", err);
    assay_buffer_free(&url);
    if (status != 0) {
        hub->offline = reply.status == 0 && find_earlier_download(hub);
        if (hub->offline)
            assay_note("the hub was not reached; using the earlier download of %s", spec);
        return hub->offline ? 0 : -1;
    }
    if (assay_is_digest(reply.commit))
        memcpy(hub->commit, reply.commit, sizeof hub->commit);
    return our_path(hub->folder, hub, "snapshots", snapshot_name(hub), err);
}

/* Links `path` to Hugging Face's copy of the file, if there is a sound one. */
static bool borrow(const char *path, const struct assay_hub *hub, const char *name,
                   const char *digest)
{
    char theirs[PATH_MAX], target[PATH_MAX], inner[PATH_MAX];
    struct assay_error ignored;
    if (!their_path(theirs, hub, "blobs", digest) &&
        (assay_path(inner, &ignored, "%s/%s", snapshot_name(hub), name) != 0 ||
         !their_path(theirs, hub, "snapshots", inner)))
        return false;
    return assay_verify_digest(theirs, digest, &ignored) == 0 && realpath(theirs, target) &&
           assay_make_parent(path, &ignored) == 0 &&
           (symlink(target, path) == 0 || errno == EEXIST);
}

static int fetch(const char *path, const struct assay_hub *hub, const char *name,
                 const struct assay_download *download, struct assay_error *err)
{
    struct assay_error ignored;
    if (!download->digest)
        assay_note("the server gives no hash for %s, so only its size is checked", name);
    else if (assay_exists(path) && assay_verify_digest(path, download->digest, &ignored) == 0)
        return 0;
    unlink(path); /* out of date, or a link to a file that is gone */
    if (download->digest && borrow(path, hub, name, download->digest))
        return 0;
    return assay_download(path, download, err);
}

int assay_hub_fetch(const struct assay_hub *hub, const char *name, bool required,
                    struct assay_error *err)
{
    char path[PATH_MAX];
    if (!assay_is_inner_path(name))
        return assay_fail(err, "hf:%s names a file outside itself: %s", hub->repo, name);
    if (assay_path(path, err, "%s/%s", hub->folder, name) != 0)
        return -1;
    /* A commit's files never change. */
    if (assay_exists(path) && (hub->offline || hub->commit[0]))
        return 0;
    if (hub->offline)
        return required ? assay_fail_machine(err, "hf:%s: the earlier download lacks %s", hub->repo,
                                             name)
                        : 0;

    struct assay_reply reply;
    struct assay_buffer url = {0};
    int status = inquire(&reply, &url, hub, name, err);
    if (status == 0) {
        struct assay_download download = {url.data, token_of(hub), reply.size,
                                          assay_is_digest(reply.digest) ? reply.digest : NULL};
        status = fetch(path, hub, name, &download, err);
    } else if (reply.status == 404 && !required) {
        status = 0;
    }
    assay_buffer_free(&url);
    return status;
}

int assay_hub_finish(const struct assay_hub *hub, struct assay_error *err)
{
    char path[PATH_MAX], known[sizeof hub->revision];
    if (hub->offline)
        return 0;
    if (our_path(path, hub, "refs", hub->revision, err) != 0)
        return -1;
    read_word(known, sizeof known, path);
    if (strcmp(known, snapshot_name(hub)) == 0)
        return 0;
    struct assay_buffer text = {0};
    assay_buffer_printf(&text, "%s\n", snapshot_name(hub));
    int status = assay_make_parent(path, err) != 0 ? -1 : assay_write_file(path, &text, true, err);
    assay_buffer_free(&text);
    return status;
}
