#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

void *assay_alloc(size_t count, size_t size, struct assay_error *err)
{
    void *memory = calloc(assay_max(count, 1), assay_max(size, 1));
    if (!memory)
        assay_fail_machine(err, "out of memory: wanted %zu items of %zu bytes", count, size);
    return memory;
}

void *assay_alloc_aligned(size_t bytes)
{
    const size_t huge_page = (size_t)2 << 20;
    size_t alignment = bytes >= huge_page ? huge_page : 64;
    void *memory = NULL;
    if (posix_memalign(&memory, alignment, assay_max(bytes, 1)) != 0)
        return NULL;
    if (alignment == huge_page)
        madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

char *assay_copy_string(const char *text, struct assay_error *err)
{
    size_t size = strlen(text) + 1;
    char *copy = assay_alloc(size, 1, err);
    if (copy)
        memcpy(copy, text, size);
    return copy;
}

static bool make_room(struct assay_buffer *buffer, size_t size)
{
    if (buffer->failed)
        return false;
    if (buffer->data && size < buffer->capacity - buffer->size)
        return true;
    size_t capacity = assay_max(buffer->size + size + 1, 2 * buffer->capacity);
    char *data = capacity > size ? realloc(buffer->data, capacity) : NULL;
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void assay_buffer_append(struct assay_buffer *buffer, const void *bytes, size_t size)
{
    if (!make_room(buffer, size))
        return;
    if (size)
        memcpy(buffer->data + buffer->size, bytes, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

int assay_buffer_resize_to_fill(struct assay_buffer *buffer, size_t size, size_t filled,
                                struct assay_error *err)
{
    const size_t kept = assay_min(buffer->size, size),
                 cleared = assay_min(assay_max(kept, filled), size);
    buffer->size = kept;
    if (make_room(buffer, size - kept)) {
        memset(buffer->data + cleared, 0, size - cleared + 1);
        buffer->size = size;
    }
    return assay_buffer_check(buffer, err);
}

int assay_buffer_resize(struct assay_buffer *buffer, size_t size, struct assay_error *err)
{
    return assay_buffer_resize_to_fill(buffer, size, 0, err);
}

void assay_buffer_puts(struct assay_buffer *buffer, const char *text)
{
    assay_buffer_append(buffer, text, strlen(text));
}

void assay_buffer_printf(struct assay_buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int size = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (size < 0 || !make_room(buffer, (size_t)size))
        return;
    va_start(args, format);
    vsnprintf(buffer->data + buffer->size, (size_t)size + 1, format, args);
    va_end(args);
    buffer->size += (size_t)size;
}

int assay_buffer_check(const struct assay_buffer *buffer, struct assay_error *err)
{
    if (buffer->failed)
        return assay_fail_machine(err, "out of memory");
    return 0;
}

void assay_buffer_free(struct assay_buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct assay_buffer){0};
}
