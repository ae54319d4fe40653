#include "eval/saved/logits_file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/progress.h"

enum {
    TICK_MILLISECONDS = 50
};

static int fail_short(struct assay_logits_file *file, bool stalled, struct assay_error *err)
{
    file->state = stalled ? ASSAY_STALLED : ASSAY_ENDED_EARLY;
    if (stalled)
        return assay_fail_check(err, "%s gave nothing for %g s", file->name, file->timeout);
    if (!file->chunks.count)
        return assay_fail(err, "%s is truncated: it ends in its header", file->name);
    return assay_fail(err, "%s is truncated: it ends in chunk %zu of %zu", file->name,
                      file->rows_read / file->chunks.scored, file->chunks.count);
}

/* The wait is counted in ticks, so that time in which this process was stopped is not. */
int assay_logits_await(struct assay_logits_file *file, struct assay_error *err)
{
    struct pollfd source = {.fd = file->fd, .events = POLLIN};
    uint64_t beat = 0;
    for (size_t ticks = 0; poll(&source, 1, TICK_MILLISECONDS) <= 0;) {
        if (assay_check_cancel(err) != 0)
            return -1;
        const uint64_t latest = file->heartbeat ? *file->heartbeat : 0;
        ticks = latest != beat ? 0 : ticks + 1;
        beat = latest;
        if (file->timeout > 0 && (double)ticks * TICK_MILLISECONDS >= 1000 * file->timeout)
            return fail_short(file, true, err);
    }
    return 0;
}

static int read_bytes(void *out, struct assay_logits_file *file, size_t size,
                      struct assay_error *err)
{
    for (size_t done = 0; done < size;) {
        if (assay_check_cancel(err) != 0 ||
            (file->timeout > 0 && assay_logits_await(file, err) != 0))
            return -1;
        ssize_t got = read(file->fd, (char *)out + done, size - done);
        if (got < 0 && errno != EINTR)
            return assay_fail_errno(err, "%s", file->name);
        if (got == 0)
            return fail_short(file, false, err);
        done += got > 0 ? (size_t)got : 0;
    }
    return 0;
}

static int check_size(struct assay_logits_file *file, struct assay_error *err)
{
    const struct assay_chunks *chunks = &file->chunks;
    struct stat info;
    if (fstat(file->fd, &info) != 0 || !S_ISREG(info.st_mode))
        return 0;
    size_t rows = ((size_t)info.st_size - (size_t)lseek(file->fd, 0, SEEK_CUR)) /
                  assay_record_bytes(file->vocabulary);
    if (rows >= assay_scored_total(chunks))
        return 0;
    file->rows_read = rows;
    return fail_short(file, false, err);
}

/* The memory grows only as the bytes arrive. */
static int read_tokens(struct assay_logits_file *file, size_t count, struct assay_error *err)
{
    struct assay_buffer tokens = {0};
    for (size_t done = 0, step; done < count * sizeof(int32_t); done += step) {
        step = assay_min(count * sizeof(int32_t) - done, 1 << 20);
        if (assay_buffer_resize(&tokens, done + step, err) != 0 ||
            read_bytes(tokens.data + done, file, step, err) != 0) {
            assay_buffer_free(&tokens);
            return -1;
        }
    }
    file->chunks.tokens = (int32_t *)tokens.data;
    return tokens.data ? 0 : -1;
}

static int read_header(struct assay_logits_file *file, struct assay_error *err)
{
    char magic[8];
    uint32_t sizes[3];
    if (read_bytes(magic, file, sizeof magic, err) != 0)
        return -1;
    if (memcmp(magic, ASSAY_LOGITS_MAGIC, sizeof magic) != 0)
        return assay_fail(err, "%s is not a logits file of llama.cpp's", file->name);
    if (read_bytes(sizes, file, sizeof sizes, err) != 0)
        return -1;
    size_t context = sizes[0], count = sizes[2];
    file->vocabulary = sizes[1];
    if (context < 4 || context > ASSAY_MAX_CONTEXT || count < 1 || count * context > 1 << 25 ||
        file->vocabulary < 1 || file->vocabulary > ASSAY_MAX_VOCABULARY)
        return assay_fail(
            err, "%s is damaged: it claims %zu chunks of %zu tokens, and a vocabulary of %zu",
            file->name, count, context, file->vocabulary);

    if (read_tokens(file, count * context, err) != 0)
        return -1;
    int32_t *tokens = file->chunks.tokens;
    for (size_t i = 0; i < count * context; i++)
        if ((uint32_t)tokens[i] >= file->vocabulary)
            return assay_fail(err, "%s is damaged: it has a token outside its vocabulary",
                              file->name);
    file->chunks = assay_chunks_of(tokens, count, context, -1);
    return check_size(file, err);
}

int assay_logits_adopt(struct assay_logits_file *file, int fd, const char *name, double timeout,
                       const volatile uint64_t *heartbeat, struct assay_error *err)
{
    *file = (struct assay_logits_file){
        .name = assay_copy_string(name, err), .fd = fd, .timeout = timeout, .heartbeat = heartbeat};
    if (!file->name) {
        close(fd);
        return -1;
    }
    fcntl(fd, F_SETPIPE_SZ, 1 << 20);
    return read_header(file, err);
}

int assay_logits_open(struct assay_logits_file *file, const char *path, struct assay_error *err)
{
    bool piped = strcmp(path, "-") == 0;
    int fd;
    if (piped)
        fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    else
        fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return assay_fail_errno(err, "%s", path);
    return assay_logits_adopt(file, fd, piped ? "stdin" : path, 0, NULL, err);
}

void assay_logits_close(struct assay_logits_file *file)
{
    if (file->name)
        close(file->fd);
    free(file->name);
    free(file->chunks.tokens);
    *file = (struct assay_logits_file){0};
}

int assay_logits_read(void *records, struct assay_logits_file *file, size_t count,
                      struct assay_error *err)
{
    size_t bytes = assay_record_bytes(file->vocabulary);
    for (char *record = records; count > 0; count--, record += bytes, file->rows_read++) {
        if (read_bytes(record, file, bytes, err) != 0)
            return -1;
        int32_t target =
            file->chunks.tokens[assay_scored_index(&file->chunks, file->rows_read) + 1];
        file->clipped +=
            assay_is_clipped((const struct assay_logits_record *)record, (size_t)target);
        file->checksum = XXH3_64bits_withSeed(
            record, sizeof(struct assay_logits_record) + file->vocabulary * sizeof(uint16_t),
            file->checksum);
    }
    return 0;
}

int assay_logits_skip(struct assay_logits_file *file, size_t count, struct assay_error *err)
{
    const size_t bytes = assay_record_bytes(file->vocabulary);
    void *record = assay_alloc(bytes, 1, err);
    if (!record)
        return -1;
    int status = 0;
    for (; count > 0 && status == 0; count--)
        status = assay_logits_read(record, file, 1, err);
    free(record);
    return status;
}
