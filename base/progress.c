#include "base/progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"

double assay_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static bool silent;

void assay_silence_notes(bool on)
{
    silent = on;
}

void assay_note(const char *format, ...)
{
    if (silent)
        return;
    char raw[1024], line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    fprintf(stderr, "note: %s\n", assay_printable(line, sizeof line, raw, strlen(raw)));
}

void assay_progress_start(struct assay_progress *progress, double total, const char *format, ...)
{
    char raw[sizeof progress->label];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    double now = assay_now();
    *progress = (struct assay_progress){.total = total, .started = now, .shown = now};
    assay_printable(progress->label, sizeof progress->label, raw, strlen(raw));
}

static void show(struct assay_progress *progress)
{
    bool terminal = isatty(STDERR_FILENO);
    double now = assay_now();
    if (now - progress->shown < (terminal ? 0.25 : 5) || progress->done <= 0 ||
        progress->done >= progress->total)
        return;
    double share = progress->done / progress->total;
    long left = (long)((now - progress->started) * (1 - share) / share + 1);
    fprintf(stderr, "%s%s: %.0f%%, about %ld:%02ld left%s", terminal ? "\r" : "", progress->label,
            100 * share, left / 60, left % 60, terminal ? "\033[K" : "\n");
    progress->shown = now;
    progress->drawn = terminal;
}

void assay_progress_add(struct assay_progress *progress, double amount)
{
    if (!progress)
        return;
#pragma omp critical(assay_progress)
    {
        progress->done += amount;
        show(progress);
    }
}

void assay_progress_end(struct assay_progress *progress)
{
    if (progress->drawn)
        fputs("\r\033[K", stderr);
    progress->drawn = false;
}
