/* The flags that name a text, and say how it is read. */
#ifndef ASSAY_API_SHARED_TEXTS_H
#define ASSAY_API_SHARED_TEXTS_H

#include "api/options.h"
#include "datasets/texts.h"

#define READING_FLAGS FLAG_TEXT_FIELD, FLAG_ENCODING, FLAG_RAW, FLAG_PARSE_SPECIAL
#define TEXT_FLAGS FLAG_TEXT, READING_FLAGS

/* Those of --text and of --calib. In a command that has both, the flags serve both. */
struct assay_text_spec read_text_spec(const struct arguments *args);
struct assay_text_spec read_calibration_spec(const struct arguments *args);

#endif
