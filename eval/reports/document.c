#include "eval/reports/document.h"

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

/* The policy forbids every request, so the page cannot come to depend on one. */
static const char page_head[] =
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
    "<style>\n:root{color-scheme:light dark}"
    "body{font:15px/1.5 system-ui,sans-serif;max-width:76rem;margin:2rem auto;padding:0 1rem}"
    "h1,h2,h3,p,li{overflow-wrap:anywhere}h2{margin-top:2rem}div{overflow-x:auto;margin:1rem 0}"
    "table{border-collapse:collapse;font-size:14px;font-variant-numeric:tabular-nums}"
    "th,td{padding:.25rem .5rem;border-bottom:1px solid #8886;text-align:left;white-space:pre}"
    "th{cursor:pointer}th[aria-sort=ascending]:after{content:' \\2191'}"
    "th[aria-sort=descending]:after{content:' \\2193'}.r{text-align:right}"
    "summary{cursor:pointer;margin:.4rem 0}"
    "figure{display:inline-block;vertical-align:top;width:37rem;max-width:100%;margin:.5rem .5rem "
    ".5rem 0}"
    "figcaption{font-weight:600}svg{width:100%}svg text{font-size:12px;fill:currentColor}"
    "figure li{display:inline-block;margin-right:1em;font-size:13px}figure ul{margin:0;padding:0}"
    "\n</style>\n";

/* A click on a header, or Enter, sorts by that column: as numbers, with their units, where they
 * are. */
static const char page_script[] =
    "<script>\n"
    "const units={KiB:2**10,MiB:2**20,GiB:2**30,TiB:2**40};\n"
    "const number=t=>parseFloat(t)*(units[t.split(' ')[1]]||1);\n"
    "for(const th of document.querySelectorAll('th')){\n"
    "th.tabIndex=0;th.onkeydown=e=>{if(e.key=='Enter')th.click()};\n"
    "th.onclick=()=>{\n"
    "const [head,...rows]=th.closest('table').rows,text=r=>r.cells[th.cellIndex].textContent;\n"
    "const sign=th.getAttribute('aria-sort')=='ascending'?-1:1;\n"
    "const key=r=>th.className=='r'?number(text(r)):NaN;\n"
    "for(const cell of head.cells)cell.removeAttribute('aria-sort');\n"
    "th.setAttribute('aria-sort',sign>0?'ascending':'descending');\n"
    "rows.sort((a,b)=>isNaN(key(a))-isNaN(key(b))||sign*(key(a)-key(b)||text(a).localeCompare(text("
    "b))));\n"
    "for(const row of rows)head.parentNode.append(row)}}\n"
    "</script>\n</html>\n";

/* NULL for a character that HTML takes as it is. */
static const char *entity_for(char c)
{
    switch (c) {
    case '<':
        return "&lt;";
    case '>':
        return "&gt;";
    case '&':
        return "&amp;";
    default:
        return NULL;
    }
}

static void append_escaped(struct assay_buffer *out, enum assay_medium medium, const char *format,
                           va_list args)
{
    char raw[MAX_TEXT], text[MAX_TEXT];
    vsnprintf(raw, sizeof raw, format, args);
    assay_printable(text, sizeof text, raw, strlen(raw));
    for (const char *c = text; *c; c++) {
        const char *entity = entity_for(*c);
        if (medium == ASSAY_MARKDOWN && strchr("\\`*_[]|#~$", *c))
            assay_buffer_puts(out, "\\");
        if (medium != ASSAY_TERMINAL && entity)
            assay_buffer_puts(out, entity);
        else
            assay_buffer_append(out, c, 1);
    }
}

void assay_words(struct assay_document *document, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append_escaped(&document->text, document->medium, format, args);
    va_end(args);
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
            text, page_head);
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

void assay_fold_begin(struct assay_document *document, const char *title)
{
    if (document->medium != ASSAY_HTML) {
        assay_heading(document, 3, "%s", title);
        return;
    }
    assay_buffer_puts(&document->text, "<details><summary>");
    assay_words(document, "%s", title);
    assay_buffer_puts(&document->text, "</summary>\n");
}

void assay_fold_end(struct assay_document *document)
{
    assay_buffer_puts(&document->text, document->medium == ASSAY_HTML ? "</details>\n" : "");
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
    if (document->medium == ASSAY_HTML)
        assay_buffer_puts(out, "<tr>");
    else if (document->medium == ASSAY_MARKDOWN)
        assay_buffer_puts(out, "|");
    for (size_t c = 0; document->alignment[c]; c++, cell += strlen(cell) + 1) {
        bool right = document->alignment[c] == 'r', last = !document->alignment[c + 1];
        int padding = (int)(widths[c] - characters(cell));
        if (document->medium == ASSAY_HTML)
            assay_buffer_printf(out, "<%s%s>%s</%s>", tag, right ? " class=\"r\"" : "", cell, tag);
        else if (document->medium == ASSAY_MARKDOWN)
            assay_buffer_printf(out, " %s |", cell);
        else if (right)
            assay_buffer_printf(out, "%*s%s%s", padding, "", cell, last ? "" : "  ");
        else
            assay_buffer_printf(out, "%s%*s", cell, last ? 0 : padding + 2, "");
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
    assay_buffer_puts(&document->text, document->medium == ASSAY_HTML ? page_script : "");
}

void assay_document_free(struct assay_document *document)
{
    assay_buffer_free(&document->text);
    assay_buffer_free(&document->cells);
}
