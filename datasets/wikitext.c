#include "datasets/wikitext.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/output.h"
#include "base/unpack.h"
#include "hub/download.h"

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
    struct assay_client client = {0};
    const struct assay_download download = {
        .client = &client, .address = address, .name = assay_base_name(address), .size = -1};
    int status = -1;
    if (assay_client_open(&client, err) == 0 && assay_path(archive, err, "%s.zip", path) == 0 &&
        assay_download(archive, &download, err) == 0) {
        status = unpack(path, archive, err);
        unlink(archive);
    }
    assay_client_close(&client);
    return status;
}

bool assay_is_wikitext(const char *path)
{
    struct stat info;
    struct assay_error ignored;
    return stat(path, &info) == 0 && info.st_size == TEXT_BYTES &&
           assay_verify_digest(path, digest, &ignored) == 0;
}

int assay_wikitext_read(struct assay_buffer *out, struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_cache_path(path, ASSAY_WIKITEXT_IN_CACHE, err) != 0)
        return -1;
    /* The second look is for another process that fetched it meanwhile. */
    if (!assay_is_wikitext(path) && fetch(path, err) != 0 && !assay_is_wikitext(path))
        return assay_fail_machine(
            err, "wikitext2 cannot be fetched (%s); use --text FILE or --text sample",
            err->message);
    utimensat(AT_FDCWD, path, NULL, AT_SYMLINK_NOFOLLOW); /* when it was last used */
    return assay_read_file(out, path, TEXT_BYTES, err);
}
