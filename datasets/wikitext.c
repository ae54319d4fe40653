#include "datasets/wikitext.h"

#include <unistd.h>

#include "base/digest.h"
#include "base/output.h"
#include "base/unpack.h"
#include "hub/download.h"
#include "hub/hub.h"

static const char address[] = "/datasets/ggml-org/ci/resolve/main/wikitext-2-raw-v1.zip";
static const char member[] = "wikitext-2-raw/wiki.test.raw";
/* Of the text and not of the archive, so that a mirror may pack it otherwise. */
static const char digest[] = "173c87a53759e0201f33e0ccf978e510c2042d7f2cb78229d9a50d79b9e7dd08";
enum {
    TEXT_BYTES = 1290590
};

static int unpack(const char *path, const char *archive, struct assay_error *err)
{
    struct assay_buffer text = {0};
    struct assay_unpacking job = {.wanted = member, .most_bytes = ASSAY_MAX_TEXT_BYTES};
    int status = -1;
    if (assay_read_file(&text, archive, ASSAY_MAX_TEXT_BYTES, err) != 0 ||
        assay_unpack(&text, &job, err) != 0)
        goto done;
    if (!job.member[0]) {
        assay_fail_machine(err, "the download is not an archive that holds %s", member);
        goto done;
    }
    if (assay_write_file(path, &text, true, err) != 0)
        goto done;
    status = assay_verify_digest(path, digest, err);
    if (status != 0)
        unlink(path);
done:
    assay_buffer_free(&text);
    return status;
}

static int fetch(const char *path, struct assay_error *err)
{
    char archive[PATH_MAX];
    struct assay_buffer url = {0};
    assay_hub_endpoint(&url);
    assay_buffer_puts(&url, address);
    int status = -1;
    if (assay_buffer_check(&url, err) == 0 && assay_path(archive, err, "%s.zip", path) == 0 &&
        assay_download(archive, &(struct assay_download){.url = url.data, .size = -1}, err) == 0) {
        status = unpack(path, archive, err);
        unlink(archive);
    }
    assay_buffer_free(&url);
    return status;
}

int assay_wikitext_read(struct assay_buffer *out, struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_cache_path(path, "datasets/wiki.test.raw", err) != 0)
        return -1;
    /* The second look is for another process that fetched it meanwhile. */
    struct assay_error ignored;
    if (assay_verify_digest(path, digest, &ignored) != 0 && fetch(path, err) != 0 &&
        assay_verify_digest(path, digest, &ignored) != 0)
        return assay_fail_machine(
            err, "wikitext2 cannot be fetched (%s); use --text FILE or --text sample",
            err->message);
    return assay_read_file(out, path, TEXT_BYTES, err);
}
