/* A command's arguments as they were spelled: which options were given, and in what order. parse.h
 * makes a typed request of them. */
#ifndef ASSAY_API_ARGUMENTS_H
#define ASSAY_API_ARGUMENTS_H

#include "api/options.h"

struct assay_given {
    const struct assay_option *option;
    const char *text; /* "" for a switch */
};

/* Start from {0}, and free it whatever happens. The texts are borrowed. */
struct assay_arguments {
    struct assay_given *given;
    size_t given_count;
    const char **positionals;
    size_t positional_count;
    size_t after_dashes; /* how many of the positional arguments followed "--" */
};

/* Sorts `words` into the options of `bit` and positional arguments. `name` is for messages. */
int assay_arguments_read(struct assay_arguments *arguments, const char *name,
                         enum assay_command_bit bit, const char *const *words, size_t count,
                         struct assay_error *err);

/* Adds an option. `text` is NULL for a switch. */
int assay_arguments_add(struct assay_arguments *arguments, const struct assay_option *option,
                        const char *text, struct assay_error *err);

/* Puts the options of `common` before those of `own`: the command line's before a plan's line's, or
 * a job's settings before a call's. An option that `own` has is left out, unless it is
 * ASSAY_ALWAYS_INHERITED. So is one that chooses the types, or the calibration, if `own` does. */
int assay_arguments_inherit(struct assay_arguments *own, const struct assay_arguments *common,
                            struct assay_error *err);

void assay_arguments_free(struct assay_arguments *arguments);

/* The last use of an option of `field`, or NULL. */
const struct assay_given *assay_find_given(const struct assay_arguments *arguments,
                                           struct assay_field field);

/* Whether the user gave an option, as against its default standing. */
#define ASSAY_GIVEN(request, member)                                                               \
    (assay_find_given((request)->arguments, (struct assay_field)ASSAY_FIELD(member)) != NULL)

/* Refuses an option of the first of `fields` that was given, saying that it does not go with
 * `what`. {0} ends the fields. */
int assay_refuse(const struct assay_arguments *arguments, const struct assay_field *fields,
                 const char *what, struct assay_error *err);

/* Refuses two different values of an option that takes ASSAY_ONE_VALUE. */
int assay_refuse_repeats(const struct assay_arguments *arguments, struct assay_error *err);

#endif
