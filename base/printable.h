/* Makes text from outside safe to show. */
#ifndef ASSAY_BASE_PRINTABLE_H
#define ASSAY_BASE_PRINTABLE_H

#include <stddef.h>

/* Copies as much of `text` as fits, as one line of UTF-8 that cannot drive a terminal: control
 * characters and stray bytes become \n, \t or \xNN. Returns `out`. */
char *assay_printable(char *out, size_t capacity, const char *text, size_t size);

#endif
