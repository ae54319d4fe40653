/* Each target gives some bytes to one parser, and uses what it accepts as the program would. */
#ifndef ASSAY_TESTS_FUZZ_TARGETS_H
#define ASSAY_TESTS_FUZZ_TARGETS_H

#include "base/text.h"

struct fuzz_target {
    const char *name;
    /* Whether the input was accepted. It writes its files into the current folder. */
    bool (*run)(struct assay_string input);
};

/* Ends with a NULL name. */
extern const struct fuzz_target fuzz_targets[];

/* Why the last input was refused. */
const char *fuzz_refusal(void);

/* Makes an empty folder the current one, until the process ends. */
void fuzz_start(void);

#endif
