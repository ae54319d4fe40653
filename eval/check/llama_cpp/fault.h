/* A fault in a llama.cpp build that has been traced to a layer or an operation, and its description
 * in words and in JSON. */
#ifndef ASSAY_EVAL_CHECK_LLAMA_CPP_FAULT_H
#define ASSAY_EVAL_CHECK_LLAMA_CPP_FAULT_H

#include "base/file.h"
#include "base/json.h"
#include "eval/check/findings.h"
#include "probe/protocol.h"

struct assay_build_fault {
    /* ASSAY_OUT_OF_BOUND or ASSAY_BITS_DIFFER for what replay found. With any other cause, `found`
     * has only its site, error and runs. */
    enum assay_cause cause;
    struct assay_probe_finding found;
    char detail[160];        /* what a crash said */
    char evidence[PATH_MAX]; /* the path of its files, without their endings; or empty */
    bool has_graph;          /* among those files */
};

struct assay_build_fault assay_fault_of(const struct assay_probe_finding *found);

/* The kernel that does the operation's work, rather than converting its operands; or NULL. */
const char *assay_main_kernel(const struct assay_probe_site *site);

/* Whether both look like one fault in one kernel. */
bool assay_same_fault(const struct assay_build_fault *a, const struct assay_build_fault *b);

/* "layer 14, FLASH_ATTN_EXT on CUDA0, kernel NAME: off by 10%, in 3 of 20 runs". */
void assay_append_fault(struct assay_buffer *out, const struct assay_build_fault *fault);

/* What the fault was concluded from. */
void assay_append_fault_reason(struct assay_buffer *out, const struct assay_build_fault *fault);

/* The members of a finding that say where and what. If `fault` is NULL, they are null. */
json_t *assay_fault_json(const struct assay_build_fault *fault);

/* Lists the switches of llama.cpp's that may avoid it, as --switch takes them. Returns how many. */
size_t assay_likely_workarounds(const char *switches[4], const struct assay_build_fault *fault);

#endif
