/* What the unit tests share. */
#ifndef ASSAY_TESTS_UNIT_SUPPORT_H
#define ASSAY_TESTS_UNIT_SUPPORT_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/random.h"
#include "datasets/chunks.h"
#include "kernels/cpu/cpu.h"
#include "models/synth/synth.h"
#include "quantize/job.h"

extern struct assay_error error;

/* Ends the test with the message in `error` unless `succeeded`. */
static inline void require(bool succeeded)
{
    if (!succeeded) {
        fail_msg("%s", error.message);
        abort();
    }
}

/* Zeroed memory that lasts until the test ends; free_scraps is the teardown that releases it. */
void *scrap(size_t count, size_t size);
int free_scraps(void **state);

/* The GPU. Skips the test if there is none, unless ASSAY_REQUIRE_GPU is set; fails it if the module
 * was built and does not load. */
struct assay_backend *gpu_or_skip(void);

const struct assay_family *family_named(const char *name);

/* The model and text that ASSAY_TEST_MODEL and ASSAY_TEST_TEXT name, at a context of 512; or else a
 * small random model of `family` on the sample text, at a short one. */
struct subject {
    struct assay_source *source;
    struct assay_quantize_job job;
    struct assay_model *model;
    struct assay_chunks chunks;
};

void subject_open(struct subject *subject, const struct assay_family *family, size_t chunks);
void subject_close(struct subject *subject);

#endif
