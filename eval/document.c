#include "eval/document.h"

#include <assert.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

enum {
    MAX_COLUMNS = 16,
    MAX_TEXT = 8192,
};

static const char page_style[] =
    "<style>\n:root{color-scheme:light dark}"
    "body{font:15px/1.5 system-ui,sans-serif;max-width:72rem;margin:2rem auto;padding:0 1rem}"
    "h1,h2,p{overflow-wrap:anywhere}div{overflow-x:auto}"
    "table{border-collapse:collapse;font-variant-numeric:tabular-nums}"
    "th,td{padding:.3rem .7rem;border-bottom:1px solid #8886;text-align:left;white-space:nowrap}"
    ".r{text-align:right}\n</style>\n";

static void append_escaped(struct assay_buffer *out, enum assay_medium medium, const char *format,
                           va_list args)
{
    char raw[MAX_TEXT], text[MAX_TEXT];
    vsnprintf(raw, sizeof raw, format, args);
    assay_printable(text, sizeof text, raw, strlen(raw));
    for (const char *c = text; *c; c++) {
        const char *entity = *c == '<' ? "&lt;" : *c == '>' ? "&gt;" : *c == '&' ? "&amp;" : NULL;
        if (medium == ASSAY_MARKDOWN && strchr("\\`*_[]|#~$", *c))
            assay_buffer_puts(out, "\\");
        if (medium != ASSAY_TERMINAL && entity)
            assay_buffer_puts(out, entity);
        else
            assay_buffer_append(out, c, 1);
    }
}

static void begin_block(struct assay_document *document)
{
    if (document->text.size && document->medium != ASSAY_HTML)
        assay_buffer_puts(&document->text, "\n");
}

void assay_heading(struct assay_document *document, int level, const char *format, ...)
{
    struct assay_buffer *out = &document->text, words = {0};
    va_list args;
    va_start(args, format);
    append_escaped(&words, document->medium, format, args);
    va_end(args);
    const char *text = words.data ? words.data : "";
    begin_block(document);
    if (document->medium == ASSAY_HTML && level == 1)
        assay_buffer_printf(
            out,
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
            "<meta name=\"viewport\" content=\"width=device-width\">\n<title>%s</title>\n%s",
            text, page_style);
    if (document->medium == ASSAY_HTML)
        assay_buffer_printf(out, "<h%d>%s</h%d>\n", level, text, level);
    else if (document->medium == ASSAY_MARKDOWN)
        assay_buffer_printf(out, "%.*s %s\n", level, "###", text);
    else
        assay_buffer_printf(out, "%s\n", text);
    out->failed |= words.failed;
    assay_buffer_free(&words);
}

void assay_paragraph(struct assay_document *document, const char *format, ...)
{
    bool html = document->medium == ASSAY_HTML;
    begin_block(document);
    assay_buffer_puts(&document->text, html ? "<p>" : "");
    va_list args;
    va_start(args, format);
    append_escaped(&document->text, document->medium, format, args);
    va_end(args);
    assay_buffer_puts(&document->text, html ? "</p>\n" : "\n");
}

void assay_table_begin(struct assay_document *document, const char *alignment, const char *headers)
{
    assert(strlen(alignment) <= MAX_COLUMNS);
    document->alignment = alignment;
    document->cells.size = 0;
    for (const char *column = alignment; *column; column++) {
        size_t size = strcspn(headers, "|");
        assay_cell(document, "%.*s", (int)size, headers);
        headers += size + (headers[size] != '\0');
    }
}

void assay_cell(struct assay_document *document, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append_escaped(&document->cells, document->medium, format, args);
    va_end(args);
    assay_buffer_append(&document->cells, "", 1);
}

void assay_number_cell(struct assay_document *document, const char *format, double value)
{
    if (isfinite(value))
        assay_cell(document, format, value);
    else
        assay_cell(document, "n/a");
}

static size_t characters(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

/* Appends the row that starts at `cell`, and returns the next. */
static const char *append_row(struct assay_document *document, const char *cell,
                              const size_t *widths, bool header)
{
    struct assay_buffer *out = &document->text;
    const char *tag = header ? "th" : "td";
    assay_buffer_puts(out, document->medium == ASSAY_HTML       ? "<tr>"
                           : document->medium == ASSAY_MARKDOWN ? "|"
                                                                : "");
    for (size_t c = 0; document->alignment[c]; c++, cell += strlen(cell) + 1) {
        bool right = document->alignment[c] == 'r', last = !document->alignment[c + 1];
        int padding = (int)(widths[c] - characters(cell));
        if (document->medium == ASSAY_HTML)
            assay_buffer_printf(out, "<%s%s>%s</%s>", tag, right ? " class=\"r\"" : "", cell, tag);
        else if (document->medium == ASSAY_MARKDOWN)
            assay_buffer_printf(out, " %s |", cell);
        else
            assay_buffer_printf(out, "%*s%s%*s", right ? padding : 0, "", cell,
                                last    ? 0
                                : right ? 2
                                        : padding + 2,
                                "");
    }
    assay_buffer_puts(out, document->medium == ASSAY_HTML ? "</tr>\n" : "\n");
    if (header && document->medium == ASSAY_MARKDOWN) {
        for (const char *column = document->alignment; *column; column++)
            assay_buffer_puts(out, *column == 'r' ? "|--:" : "|---");
        assay_buffer_puts(out, "|\n");
    }
    return cell;
}

void assay_table_end(struct assay_document *document)
{
    document->text.failed |= document->cells.failed;
    if (document->text.failed)
        return;
    const char *first = document->cells.data, *end = first + document->cells.size;
    size_t widths[MAX_COLUMNS] = {0}, column = 0;
    for (const char *cell = first; cell < end; cell += strlen(cell) + 1) {
        widths[column] = assay_max(widths[column], characters(cell));
        column = document->alignment[column + 1] ? column + 1 : 0;
    }
    assert(column == 0);
    begin_block(document);
    assay_buffer_puts(&document->text, document->medium == ASSAY_HTML ? "<div><table>\n" : "");
    for (const char *cell = first; cell < end;)
        cell = append_row(document, cell, widths, cell == first);
    assay_buffer_puts(&document->text, document->medium == ASSAY_HTML ? "</table></div>\n" : "");
}

void assay_document_end(struct assay_document *document)
{
    assay_buffer_puts(&document->text, document->medium == ASSAY_HTML ? "</html>\n" : "");
}

void assay_document_free(struct assay_document *document)
{
    assay_buffer_free(&document->text);
    assay_buffer_free(&document->cells);
}
