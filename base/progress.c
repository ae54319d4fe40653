#include "base/progress.h"

#include <math.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

double assay_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

enum {
    BAR_WIDTH = 20
};

static bool silent, bar_shown;

static struct assay_listener listener;
static atomic_bool cancelled;

/* What the listener was last told, and when. The label is empty between two stages of work. */
static struct {
    char label[sizeof((struct assay_progress *)0)->label];
    double fraction, time;
} told;

/* The listener hears of each hundredth of a stage, and at least this often. */
static const double listener_seconds = 0.1;

void assay_listen(struct assay_listener new_listener)
{
    listener = new_listener;
    cancelled = false;
    memset(&told, 0, sizeof told);
}

bool assay_has_note_listener(void)
{
    return listener.note != NULL;
}

/* Call this and the next only in the critical section assay_progress. */
static void repeat_to_listener(void)
{
    if (!cancelled && listener.progress(listener.progress_context, told.label, told.fraction) != 0)
        cancelled = true;
    told.time = assay_now();
}

static void tell_listener(const struct assay_progress *progress, bool always)
{
    const double fraction =
        progress->total > 0 ? fmin(fmax(progress->done / progress->total, 0), 1) : 0;
    if (!always && fraction < told.fraction + 0.01 && assay_now() < told.time + listener_seconds)
        return;
    memcpy(told.label, progress->label, sizeof told.label);
    told.fraction = fraction;
    repeat_to_listener();
}

int assay_require_uncancelled(struct assay_error *err)
{
    return cancelled ? assay_fail_machine(err, "cancelled") : 0;
}

int assay_check_cancel(struct assay_error *err)
{
    if (!listener.progress)
        return 0;
#pragma omp critical(assay_progress)
    if (assay_now() >= told.time + listener_seconds)
        repeat_to_listener();
    return assay_require_uncancelled(err);
}

static bool on_terminal(void)
{
    const char *kind = assay_setting("TERM");
    return isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
}

static void clear_bar(void)
{
    if (bar_shown)
        fputs("\r\033[K", stderr);
    bar_shown = false;
}

static void print_line(const char *lead, int colour, const char *text)
{
    clear_bar();
    if (on_terminal() && !assay_setting("NO_COLOR"))
        fprintf(stderr, "\033[%dm%s:\033[0m %s\n", colour, lead, text);
    else
        fprintf(stderr, "%s: %s\n", lead, text);
}

void assay_print_error(const struct assay_error *err)
{
    print_line("assay", 31, err->message);
}

void assay_silence_notes(bool on)
{
    silent = on;
}

void assay_note(const char *format, ...)
{
    if (silent || cancelled)
        return;
    char raw[1024], line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    assay_printable(line, sizeof line, raw, strlen(raw));
#pragma omp critical(assay_progress)
    if (listener.note)
        listener.note(listener.note_context, line);
    else
        print_line("note", 33, line);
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
    if (!listener.progress)
        return;
#pragma omp critical(assay_progress)
    tell_listener(progress, true);
}

/* A line that wrapped could not be redrawn, so the label gives way. */
static void draw_bar(const char *label, double share, const char *figures)
{
    struct winsize window = {0};
    char bar[BAR_WIDTH + 1] = "";
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    const size_t columns = window.ws_col ? window.ws_col : 80,
                 rest = BAR_WIDTH + strlen(figures) + 5;
    size_t size = assay_min(strlen(label), columns - assay_min(rest, columns));
    while (size && (label[size] & 0xc0) == 0x80)
        size--;
    memset(bar, '#', (size_t)(share * BAR_WIDTH));
    fprintf(stderr, "\r%.*s [%-*s] %s\033[K", (int)size, label, BAR_WIDTH, bar, figures);
    bar_shown = true;
}

static void show(struct assay_progress *progress)
{
    const double now = assay_now(), share = progress->done / progress->total;
    if (now - progress->shown < 0.25 || !(share > 0 && share < 1) ||
        (!on_terminal() && now - progress->shown < 5))
        return;
    const long left = (long)((now - progress->started) * (1 - share) / share + 1);
    char figures[64];
    snprintf(figures, sizeof figures, "%.0f%%, about %ld:%02ld left", 100 * share, left / 60,
             left % 60);
    if (on_terminal())
        draw_bar(progress->label, share, figures);
    else
        fprintf(stderr, "%s: %s\n", progress->label, figures);
    progress->shown = now;
}

void assay_progress_add(struct assay_progress *progress, double amount)
{
    if (!progress)
        return;
#pragma omp critical(assay_progress)
    {
        progress->done += amount;
        if (listener.progress)
            tell_listener(progress, false);
        else
            show(progress);
    }
}

void assay_progress_end(struct assay_progress *progress)
{
    if (progress->shown > progress->started)
        clear_bar();
    if (!listener.progress)
        return;
#pragma omp critical(assay_progress)
    {
        tell_listener(progress, true);
        told.label[0] = '\0';
        told.fraction = 0;
    }
}
