#include "base/progress.h"

#include <stdarg.h>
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
    if (silent)
        return;
    char raw[1024], line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    print_line("note", 33, assay_printable(line, sizeof line, raw, strlen(raw)));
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
        show(progress);
    }
}

void assay_progress_end(struct assay_progress *progress)
{
    if (progress->shown > progress->started)
        clear_bar();
}
