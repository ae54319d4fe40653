#include "base/frames_writer.h"

#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/frames.h"
#include "base/output.h"

enum {
    MOST_THREADS = 8,
    MOST_QUEUED_BYTES = 128 << 20,
    LEVEL = 1, /* of zstd */
};

struct frame {
    struct frame *next; /* in the queue */
    size_t index, width;
    struct assay_buffer content;
    /* If set, it fills the content. */
    assay_frame_maker *make;
    const void *context;
    size_t number;
};

struct assay_frames_writer {
    struct assay_output *output;
    const struct assay_packet_kind *kind;
    pthread_t threads[MOST_THREADS];
    size_t thread_count;

    pthread_mutex_t lock; /* of all below */
    pthread_cond_t changed;
    struct frame *first, *last;
    size_t appended, queued_bytes;
    struct assay_buffer ends; /* uint64_t: of the frames that have their place in the file */
    uint64_t size;
    bool is_complete; /* no more frames will come */
    bool has_stopped; /* it has failed, or is closed without a commit */
    struct assay_error failure;
};

static void free_frame(struct frame *frame)
{
    assay_buffer_free(&frame->content);
    free(frame);
}

static void unlock_after_change(struct assay_frames_writer *writer)
{
    pthread_cond_broadcast(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
}

/* The first failure is the one that is reported. */
static void stop(struct assay_frames_writer *writer, const struct assay_error *failure)
{
    pthread_mutex_lock(&writer->lock);
    if (!writer->has_stopped)
        writer->failure = *failure;
    writer->has_stopped = true;
    unlock_after_change(writer);
}

/* Call it with the lock, or once the threads have ended. */
static int status_of(const struct assay_frames_writer *writer, struct assay_error *err)
{
    if (writer->has_stopped)
        *err = writer->failure;
    return writer->has_stopped ? -1 : 0;
}

/* NULL when there will be no more. */
static struct frame *take_frame(struct assay_frames_writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    while (!writer->first && !writer->is_complete && !writer->has_stopped)
        pthread_cond_wait(&writer->changed, &writer->lock);
    struct frame *frame = writer->has_stopped ? NULL : writer->first;
    if (frame) {
        writer->first = frame->next;
        writer->queued_bytes -= frame->content.size;
    }
    unlock_after_change(writer);
    return frame;
}

/* Inlined with a constant `width`, the loop becomes vector code. */
static inline void split_planes(char *restrict planes, const char *restrict in, size_t count,
                                size_t width)
{
    for (size_t i = 0; i < count; i++)
        for (size_t plane = 0; plane < width; plane++)
            planes[plane * count + i] = in[i * width + plane];
}

static int compress(struct assay_buffer *packed, struct assay_buffer *planes, struct frame *frame,
                    struct assay_error *err)
{
    struct assay_buffer *content = &frame->content;
    if ((frame->make && frame->make(content, frame->context, frame->number, err) != 0) ||
        assay_buffer_resize(planes, content->size, err) != 0)
        return -1;
    if (frame->width == 2)
        split_planes(planes->data, content->data, content->size / 2, 2);
    else
        split_planes(planes->data, content->data, content->size / frame->width, frame->width);
    packed->size = 0;
    return assay_packet_pack(packed, planes->data, planes->size, LEVEL, err);
}

/* A frame's place is known once those before it are compressed. They were all taken before it. */
static int write_in_place(struct assay_frames_writer *writer, size_t index,
                          const struct assay_buffer *packed, struct assay_error *err)
{
    pthread_mutex_lock(&writer->lock);
    while (writer->ends.size < index * sizeof(uint64_t) && !writer->has_stopped)
        pthread_cond_wait(&writer->changed, &writer->lock);
    const uint64_t start = writer->size;
    writer->size += packed->size;
    assay_buffer_append(&writer->ends, &writer->size, sizeof writer->size);
    const bool is_placed =
        status_of(writer, err) == 0 && assay_buffer_check(&writer->ends, err) == 0;
    unlock_after_change(writer);
    if (!is_placed)
        return -1;
    return assay_output_write(writer->output, start, packed->data, packed->size, err);
}

static void *write_frames(void *context)
{
    struct assay_frames_writer *writer = context;
    struct assay_buffer planes = {0}, packed = {0};
    struct assay_error problem;
    omp_set_num_threads(1); /* for the makers */
    for (struct frame *frame; (frame = take_frame(writer)); free_frame(frame))
        if (compress(&packed, &planes, frame, &problem) != 0 ||
            write_in_place(writer, frame->index, &packed, &problem) != 0)
            stop(writer, &problem);
    assay_buffer_free(&planes);
    assay_buffer_free(&packed);
    return NULL;
}

/* Call it only while no thread runs. */
static int write_at_end(struct assay_frames_writer *writer, const struct assay_buffer *bytes,
                        struct assay_error *err)
{
    if (assay_buffer_check(bytes, err) != 0 ||
        assay_output_write(writer->output, writer->size, bytes->data, bytes->size, err) != 0)
        return -1;
    writer->size += bytes->size;
    return 0;
}

static int start(struct assay_frames_writer *writer, struct assay_error *err)
{
    struct assay_buffer header = {0};
    assay_packet_append_header(&header, writer->kind);
    const int status = write_at_end(writer, &header, err);
    assay_buffer_free(&header);
    if (status != 0)
        return -1;
    const size_t count = assay_min((size_t)omp_get_max_threads(), MOST_THREADS);
    for (; writer->thread_count < count; writer->thread_count++) {
        const int code =
            pthread_create(&writer->threads[writer->thread_count], NULL, write_frames, writer);
        if (code != 0)
            return assay_fail_machine(err, "cannot start a thread: %s", strerror(code));
    }
    return 0;
}

struct assay_frames_writer *assay_frames_create(const char *path, bool replace,
                                                const struct assay_packet_kind *kind,
                                                struct assay_error *err)
{
    struct assay_frames_writer *writer = assay_alloc(1, sizeof *writer, err);
    if (!writer)
        return NULL;
    pthread_mutex_init(&writer->lock, NULL);
    pthread_cond_init(&writer->changed, NULL);
    writer->kind = kind;
    writer->output = assay_output_open(path, replace, err);
    if (writer->output && start(writer, err) == 0)
        return writer;
    assay_frames_writer_close(writer);
    return NULL;
}

/* Takes the content over. */
static int enqueue(struct assay_frames_writer *writer, struct frame own, struct assay_error *err)
{
    struct frame *frame =
        assay_buffer_check(&own.content, err) == 0 ? assay_alloc(1, sizeof *frame, err) : NULL;
    if (!frame) {
        assay_buffer_free(&own.content);
        return -1;
    }
    pthread_mutex_lock(&writer->lock);
    while (writer->queued_bytes > MOST_QUEUED_BYTES && !writer->has_stopped)
        pthread_cond_wait(&writer->changed, &writer->lock);
    *frame = own;
    frame->index = writer->appended++;
    *(writer->first ? &writer->last->next : &writer->first) = frame;
    writer->last = frame;
    writer->queued_bytes += frame->content.size;
    const int status = status_of(writer, err);
    unlock_after_change(writer);
    return status;
}

int assay_frames_append(struct assay_frames_writer *writer, const void *content, size_t size,
                        size_t width, struct assay_error *err)
{
    struct frame frame = {.width = width};
    assay_buffer_append(&frame.content, content, size);
    return enqueue(writer, frame, err);
}

int assay_frames_append_made(struct assay_frames_writer *writer, assay_frame_maker *make,
                             const void *context, size_t count, size_t width,
                             struct assay_error *err)
{
    struct frame frame = {.width = width, .make = make, .context = context};
    for (; frame.number < count; frame.number++)
        if (enqueue(writer, frame, err) != 0)
            return -1;
    return 0;
}

static void await_threads(struct assay_frames_writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    writer->is_complete = true;
    unlock_after_change(writer);
    while (writer->thread_count)
        pthread_join(writer->threads[--writer->thread_count], NULL);
}

int assay_frames_commit(struct assay_frames_writer *writer, struct assay_error *err)
{
    await_threads(writer);
    if (status_of(writer, err) != 0)
        return -1;
    struct assay_frames_trailer trailer = {.index = writer->size};
    struct assay_buffer tail = {0};
    memcpy(trailer.magic, writer->kind->magic, sizeof trailer.magic);
    int status = assay_packet_pack(&tail, writer->ends.data, writer->ends.size, LEVEL, err);
    assay_buffer_append(&tail, &trailer, sizeof trailer);
    if (status == 0)
        status = write_at_end(writer, &tail, err);
    assay_buffer_free(&tail);
    return status == 0 ? assay_output_commit(writer->output, err) : -1;
}

void assay_frames_writer_close(struct assay_frames_writer *writer)
{
    if (!writer)
        return;
    stop(writer, &(struct assay_error){0});
    await_threads(writer);
    for (struct frame *frame = writer->first, *next; frame; frame = next) {
        next = frame->next;
        free_frame(frame);
    }
    assay_output_close(writer->output);
    assay_buffer_free(&writer->ends);
    pthread_cond_destroy(&writer->changed);
    pthread_mutex_destroy(&writer->lock);
    free(writer);
}
