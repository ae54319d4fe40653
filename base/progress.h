/* What the user sees while waiting: notes, and how far a long job has come. Both go to stderr,
 * unless the library's caller listens for them; and a listener may cancel the work. */
#ifndef ASSAY_BASE_PROGRESS_H
#define ASSAY_BASE_PROGRESS_H

#include <stdbool.h>

#include "base/error.h"

/* Seconds since some fixed moment. */
double assay_now(void);

/* One line. Control characters are escaped. */
void assay_note(const char *format, ...) ASSAY_PRINTF(1, 2);

/* For the program, as it ends. On a terminal, errors and notes have colour unless NO_COLOR is set.
 */
void assay_print_error(const struct assay_error *err);

/* While it is on, notes are dropped. */
void assay_silence_notes(bool on);

/* A terminal gets a bar that is redrawn, a log a line every few seconds, and a quick job
 * nothing at all. */
struct assay_progress {
    char label[160];
    double total, done, started, shown;
};

void assay_progress_start(struct assay_progress *progress, double total, const char *format, ...)
    ASSAY_PRINTF(3, 4);

/* Safe from several OpenMP threads. `progress` may be NULL. */
void assay_progress_add(struct assay_progress *progress, double amount);
void assay_progress_end(struct assay_progress *progress);

/* Each function that is not NULL takes the place of stderr. They are called one at a time, from any
 * thread. include/assay.h describes them. */
struct assay_listener {
    void (*note)(void *context, const char *line);
    void *note_context;
    int (*progress)(void *context, const char *label, double fraction);
    void *progress_context;
};

/* Replaces the listener, and forgets a cancellation. No work may be under way. */
void assay_listen(struct assay_listener listener);

bool assay_has_note_listener(void);

/* Fails if the work is cancelled, and gives the listener a chance to cancel it. Call it in a loop
 * that may be long, where a failure is harmless. */
int assay_check_cancel(struct assay_error *err);

/* The same without asking the listener. A cancellation lasts, so code that recovers from failures
 * cannot lose it: base/output.c commits no file after one. */
int assay_require_uncancelled(struct assay_error *err);

#endif
