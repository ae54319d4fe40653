#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/printable.h"

struct assay_error *assay_describe(struct assay_error *err, enum assay_status status,
                                   const char *format, ...)
{
    char raw[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    assay_printable(err->message, sizeof err->message, raw, strlen(raw));
    err->status = status;
    return err;
}

static enum assay_status blame(int code)
{
    static const int machine[] = {ENOSPC, EDQUOT, EFBIG, EIO, ENOMEM, EMFILE, ENFILE, EPIPE};
    for (size_t i = 0; i < sizeof machine / sizeof *machine; i++)
        if (code == machine[i])
            return ASSAY_MACHINE_FAILED;
    return ASSAY_BAD_INPUT;
}

struct assay_error *assay_describe_errno(struct assay_error *err, const char *format, ...)
{
    int code = errno;
    char subject[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(subject, sizeof subject, format, args);
    va_end(args);
    return assay_describe(err, blame(code), "%s: %s", subject, strerror(code));
}
