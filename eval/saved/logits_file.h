/* llama.cpp's logits files. They are read once and in order, so a pipe will do. */
#ifndef ASSAY_EVAL_SAVED_LOGITS_FILE_H
#define ASSAY_EVAL_SAVED_LOGITS_FILE_H

#include "base/file.h"
#include "datasets/chunks.h"
#include "eval/saved/record.h"

#define ASSAY_LOGITS_MAGIC "_logits_"

/* Start from {0}, and close it whatever happens. */
struct assay_logits_file {
    char *name;
    int fd;
    double timeout;                     /* seconds to wait for a byte; 0 for no limit */
    const volatile uint64_t *heartbeat; /* or NULL; the wait starts again whenever it changes */
    struct assay_chunks chunks;
    size_t vocabulary;

    size_t rows_read;
    size_t clipped;    /* rows read in which the true next token is clipped */
    uint64_t checksum; /* of the records read since it was last cleared */
    enum {
        ASSAY_FLOWING,
        ASSAY_ENDED_EARLY,
        ASSAY_STALLED
    } state;
};

/* Both read the header. `path` may be "-" for stdin. The second takes over `fd`. */
int assay_logits_open(struct assay_logits_file *file, const char *path, struct assay_error *err);
int assay_logits_adopt(struct assay_logits_file *file, int fd, const char *name, double timeout,
                       const volatile uint64_t *heartbeat, struct assay_error *err);
void assay_logits_close(struct assay_logits_file *file);

/* Waits until the next record starts to come, or the file ends. */
int assay_logits_await(struct assay_logits_file *file, struct assay_error *err);

/* Reads the next `count` records, but only into the checksum. */
int assay_logits_skip(struct assay_logits_file *file, size_t count, struct assay_error *err);

/* The next `count` records. */
int assay_logits_read(void *records, struct assay_logits_file *file, size_t count,
                      struct assay_error *err);

#endif
