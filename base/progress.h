/* What the user sees on stderr while waiting: notes, and how far a long job has come. */
#ifndef ASSAY_BASE_PROGRESS_H
#define ASSAY_BASE_PROGRESS_H

#include <stdbool.h>

#include "base/error.h"

/* Seconds since some fixed moment. */
double assay_now(void);

/* One line. Control characters are escaped. */
void assay_note(const char *format, ...) ASSAY_PRINTF(1, 2);

/* For the program, as it ends. On a terminal these two have colour, unless NO_COLOR is set. */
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

#endif
