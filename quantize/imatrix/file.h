/* llama.cpp's two imatrix formats: GGUF, and the legacy one of plain integers and floats. */
#ifndef ASSAY_QUANTIZE_IMATRIX_FILE_H
#define ASSAY_QUANTIZE_IMATRIX_FILE_H

#include "quantize/imatrix/imatrix.h"

/* Adds the file, in either format, to what `imatrix` holds. */
int assay_imatrix_read(struct assay_imatrix *imatrix, const char *path, struct assay_error *err);

/* Writes the GGUF format. */
int assay_imatrix_write(const struct assay_imatrix *imatrix, const char *path, bool replace,
                        struct assay_error *err);

#endif
