/* The texts that a request names, and how each is read. */
#ifndef ASSAY_API_SHARED_TEXTS_H
#define ASSAY_API_SHARED_TEXTS_H

#include "api/request.h"

/* The texts of --text and of --calib. In a command that has both, --encoding and the like serve
 * both. */
struct assay_text_spec assay_test_text(const struct assay_request *request);
struct assay_text_spec assay_calibration_text(const struct assay_request *request);

#endif
