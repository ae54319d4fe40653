/* Memory, threads and strings for the probe. It lives in the process of a llama.cpp build, so it
 * brings no library but C's: an OpenMP of its own could replace the build's. */
#ifndef ASSAY_PROBE_SUPPORT_H
#define ASSAY_PROBE_SUPPORT_H

#include "base/memory.h"
#include "probe/protocol.h"

/* NULL until the hooks have found it. */
extern struct assay_probe_page *probe_page;

/* Leaves the reason in the page, and ends the process. */
_Noreturn void probe_give_up(const char *format, ...) ASSAY_PRINTF(1, 2);

/* Both end the process if memory runs out. The first zeroes its items. */
__attribute__((returns_nonnull)) void *probe_alloc(size_t count, size_t size);
__attribute__((returns_nonnull)) void *probe_alloc_bytes(size_t bytes);

/* Gives `items`, of which there are `count`, room for one more. */
void *probe_grow(void *items, size_t count, size_t size);

/* Runs tasks 0 to `count` - 1 on the plan's threads. */
void probe_parallel(void (*task)(void *context, size_t index), void *context, size_t count);

double probe_now(void);

/* Copies as much as fits in an array. */
#define PROBE_SET_TEXT(array, text) probe_set_text(array, sizeof(array), text)
void probe_set_text(char *out, size_t capacity, const char *text);

#define PROBE_APPEND(array, ...) probe_append(array, sizeof(array), __VA_ARGS__)
void probe_append(char *out, size_t capacity, const char *format, ...) ASSAY_PRINTF(3, 4);

/* Whether `word` is one of `words`, which spaces separate. */
bool probe_is_among(const char *word, const char *words);

#endif
