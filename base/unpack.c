#include "base/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/gzip_sums.h"

enum {
    MAX_LAYERS = 8
};

/* libarchive's "all" would start other programs, and take some plain texts for mtree, cpio or
 * uuencode. A zip file is read by its directory, so that a truncated one is not taken for whole. */
typedef int support(struct archive *reader);
static support *const compressions[] = {
    archive_read_support_filter_gzip,
    archive_read_support_filter_bzip2,
    archive_read_support_filter_xz,
    archive_read_support_filter_lzma,
    archive_read_support_filter_lzip,
    archive_read_support_filter_zstd,
    archive_read_support_filter_lz4,
    archive_read_support_filter_compress,
    archive_read_support_format_raw,
    archive_read_support_format_empty,
    NULL,
};
static support *const archives[] = {
    archive_read_support_format_tar,
    archive_read_support_format_zip_seekable,
    archive_read_support_format_7zip,
    archive_read_support_format_rar,
    archive_read_support_format_rar5,
    archive_read_support_format_raw,
    NULL,
};

static int fail_damaged(struct archive *reader, struct assay_error *err)
{
    const char *reason = archive_error_string(reader);
    return assay_fail(err, "it cannot be unpacked, and may be truncated or damaged (%s)",
                      reason ? reason : "no reason is given");
}

/* Returns 1 with the next entry, 0 at the end, or -1. */
static int next_entry(struct archive_entry **entry, struct archive *reader, struct assay_error *err)
{
    const int code = archive_read_next_header(reader, entry);
    if (code == ARCHIVE_EOF)
        return 0;
    if (code != ARCHIVE_OK && code != ARCHIVE_WARN)
        return fail_damaged(reader, err);
    return 1;
}

static int read_entry(struct assay_buffer *out, struct archive *reader, size_t most_bytes,
                      struct assay_error *err)
{
    char block[65536];
    while (!out->failed) {
        const la_ssize_t size = archive_read_data(reader, block, sizeof block);
        if (size < 0)
            return fail_damaged(reader, err);
        if (size == 0)
            break;
        if ((size_t)size > most_bytes - out->size)
            return assay_fail(err, "it holds more than the limit of %zu MiB", most_bytes >> 20);
        assay_buffer_append(out, block, (size_t)size);
    }
    return assay_buffer_check(out, err);
}

/* Each of the two kinds of layer returns 1 if it has filled `out`, 0 if `in` is not of its kind,
 * or -1. */
typedef int layer_reader(struct assay_buffer *out, struct archive *reader, struct assay_string in,
                         struct assay_unpacking *job, struct assay_error *err);

/* libarchive stops in silence at a stream whose start is damaged. Zeros are a tape's padding. */
static bool has_unread_bytes(struct archive *reader, struct assay_string in)
{
    for (size_t at = (size_t)archive_filter_bytes(reader, -1); at < in.size; at++)
        if (in.data[at])
            return true;
    return false;
}

static int read_stream(struct assay_buffer *out, struct archive *reader, struct assay_string in,
                       size_t most_bytes, struct assay_error *err)
{
    struct archive_entry *entry;
    assay_buffer_puts(out, "");
    const int entries = next_entry(&entry, reader, err);
    if (entries < 0 || (entries > 0 && read_entry(out, reader, most_bytes, err) != 0))
        return -1;
    if (archive_filter_code(reader, 0) == ARCHIVE_FILTER_GZIP &&
        !assay_gzip_sums_match(in, (struct assay_string){out->data, out->size}))
        return assay_fail(err, "its gzip data is truncated or damaged (the checksum is wrong)");
    if (has_unread_bytes(reader, in))
        return assay_fail(err,
                          "it is truncated or damaged: other bytes follow its compressed data");
    return 1;
}

/* `reader` would undo all the compressions at once. Only the outermost is undone, so that each is
 * checked. */
static int decompress(struct assay_buffer *out, struct archive *reader, struct assay_string in,
                      struct assay_unpacking *job, struct assay_error *err)
{
    const int filters = archive_filter_count(reader) - 1;
    if (filters == 0)
        return 0;
    if (filters <= 1)
        return read_stream(out, reader, in, job->most_bytes, err);
    struct archive *outer = archive_read_new();
    if (!outer)
        return assay_fail_machine(err, "out of memory");
    archive_read_append_filter(outer, archive_filter_code(reader, filters - 1));
    archive_read_support_format_raw(outer);
    int taken;
    if (archive_read_open_memory(outer, in.data, in.size) == ARCHIVE_OK)
        taken = read_stream(out, outer, in, job->most_bytes, err);
    else
        taken = fail_damaged(outer, err);
    archive_read_free(outer);
    return taken;
}

/* What macOS and Windows add to a folder unasked. */
static bool is_desktop_file(const char *path)
{
    static const char *const names[] = {".DS_Store", "Thumbs.db", "desktop.ini", NULL};
    const char *name = assay_base_name(path);
    return assay_starts_with(name, "._") || assay_listed(name, names);
}

static int extract(struct assay_buffer *out, struct archive *reader, struct assay_string in,
                   struct assay_unpacking *job, struct assay_error *err)
{
    (void)in;
    struct archive_entry *entry;
    bool found = false;
    int more;
    while ((more = next_entry(&entry, reader, err)) > 0) {
        if (archive_format(reader) == ARCHIVE_FORMAT_RAW)
            return 0;
        const char *path = archive_entry_pathname(entry);
        if (!path)
            path = "?";
        if (archive_entry_filetype(entry) != AE_IFREG || is_desktop_file(path) ||
            (job->wanted && strcmp(path, job->wanted) != 0))
            continue;
        if (found)
            return assay_fail(err,
                              "it is an archive of several files, such as %.200s and %.200s; "
                              "unpack it, and give one of them",
                              job->member, path);
        found = true;
        snprintf(job->member, sizeof job->member, "%s", path);
        if (read_entry(out, reader, job->most_bytes, err) != 0)
            return -1;
    }
    if (more < 0)
        return -1;
    if (!found)
        return assay_fail(err, "it is an archive without %s", job->wanted ? job->wanted : "a file");
    return 1;
}

static int take_layer(struct assay_buffer *bytes, support *const *supported, layer_reader *read,
                      struct assay_unpacking *job, struct assay_error *err)
{
    struct archive *reader = archive_read_new();
    if (!reader)
        return assay_fail_machine(err, "out of memory");
    for (; *supported; supported++)
        (*supported)(reader);
    struct assay_buffer out = {0};
    int taken;
    if (archive_read_open_memory(reader, bytes->data, bytes->size) == ARCHIVE_OK)
        taken = read(&out, reader, (struct assay_string){bytes->data, bytes->size}, job, err);
    else
        taken = fail_damaged(reader, err);
    archive_read_free(reader);
    if (taken <= 0) {
        assay_buffer_free(&out);
        return taken;
    }
    if (assay_buffer_replace(bytes, &out, err) != 0)
        return -1;
    return 1;
}

static int take_layers(struct assay_buffer *bytes, struct assay_unpacking *job,
                       struct assay_error *err)
{
    for (; bytes->size; job->layers++) {
        if (job->layers > MAX_LAYERS)
            return assay_fail(err, "it is packed more than the limit of %d times", MAX_LAYERS);
        int taken = take_layer(bytes, compressions, decompress, job, err);
        if (taken == 0)
            taken = take_layer(bytes, archives, extract, job, err);
        if (taken <= 0)
            return taken;
    }
    return 0;
}

int assay_unpack(struct assay_buffer *bytes, struct assay_unpacking *job, struct assay_error *err)
{
    /* libarchive loses a member's name if the locale cannot spell it. */
    const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0),
                   before = uselocale(utf8);
    const int status = take_layers(bytes, job, err);
    uselocale(before);
    if (utf8)
        freelocale(utf8);
    return status;
}
