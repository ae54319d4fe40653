/* Errors. The library reports and the program decides: a function that can fail returns -1 (or
 * NULL) and leaves one line for the user, and the kind of failure, in a `struct assay_error`. */
#ifndef ASSAY_BASE_ERROR_H
#define ASSAY_BASE_ERROR_H

/* These are also the program's exit codes. */
enum assay_status {
    ASSAY_PASSED = 0,
    ASSAY_CHECK_FAILED = 1,
    ASSAY_BAD_INPUT = 2,
    ASSAY_MACHINE_FAILED = 3,
};

struct assay_error {
    enum assay_status status;
    char message[1024];
};

#define ASSAY_PRINTF(string, first) __attribute__((format(printf, string, first)))

/* Fills `err`, and returns it. Control characters in the message are escaped. */
struct assay_error *assay_describe(struct assay_error *err, enum assay_status status,
                                   const char *format, ...) ASSAY_PRINTF(3, 4);

/* The same, followed by the system's reason for `errno`, which also decides who is to blame: a
 * missing file is bad input and a full disk is the machine's failure. */
struct assay_error *assay_describe_errno(struct assay_error *err, const char *format, ...)
    ASSAY_PRINTF(2, 3);

/* Inline, so that compilers and analysers see that a failure is always -1. */
static inline int assay_failure(const struct assay_error *err)
{
    (void)err;
    return -1;
}

#define assay_fail(err, ...) assay_failure(assay_describe(err, ASSAY_BAD_INPUT, __VA_ARGS__))
#define assay_fail_check(err, ...)                                                                 \
    assay_failure(assay_describe(err, ASSAY_CHECK_FAILED, __VA_ARGS__))
#define assay_fail_machine(err, ...)                                                               \
    assay_failure(assay_describe(err, ASSAY_MACHINE_FAILED, __VA_ARGS__))
#define assay_fail_errno(err, ...) assay_failure(assay_describe_errno(err, __VA_ARGS__))

/* Puts "`subject`: " in front of the message already in `err`. */
#define assay_fail_in(err, subject)                                                                \
    assay_failure(assay_describe(err, (err)->status, "%s: %s", subject, (err)->message))

#endif
