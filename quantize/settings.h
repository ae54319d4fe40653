/* A file's params in a form that can be stored and compared, so that a file that is already there
 * is known to be what a job would write. Only content counts: no path, and no device. A member that
 * cannot affect the file, such as the seed of an uncalibrated one, is left out. */
#ifndef ASSAY_QUANTIZE_SETTINGS_H
#define ASSAY_QUANTIZE_SETTINGS_H

#include "base/fingerprint.h"
#include "datasets/chunks.h"
#include "quantize/params.h"

/* The inputs of a file, as they were read. */
struct assay_file_inputs {
    const struct assay_source *source;
    struct assay_fingerprint model; /* of the source's weights and keys */
    const struct assay_chunks
        *text; /* of the params' calibration text, unless it is the model's own */
};

/* Of all that the calibration text and the imatrix depend on. */
struct assay_fingerprint assay_calibration_fingerprint(const struct assay_quantize_params *params,
                                                       const struct assay_file_inputs *inputs);

/* An object with a member for each setting, under a name that can be shown to the user. `params`
 * are an output's, with the defaults filled in. NULL if memory runs out. */
json_t *assay_file_settings(const struct assay_quantize_params *params,
                            const struct assay_file_inputs *inputs);

struct assay_fingerprint assay_settings_fingerprint(const json_t *settings);

/* The name of the first setting in which the two differ; NULL if there is none. Takes NULL too. */
const char *assay_changed_setting(const json_t *before, const json_t *now);

#endif
