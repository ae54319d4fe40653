/* Finds the few regular expressions, out of very many, that may match a name. It is a trie of the
 * plain characters that each one starts with, so a search costs the same however many there are. */
#ifndef ASSAY_QUANTIZE_RULE_INDEX_H
#define ASSAY_QUANTIZE_RULE_INDEX_H

#include "base/text.h"

/* Start from {0}. */
struct assay_rule_index {
    struct assay_buffer nodes;
    struct assay_buffer followers; /* for each rule, the next one in its node */
};

/* Rules are numbered as they are added, from 0. `pattern` is PCRE2's, without regard to case; an
 * empty one is tried on every name. */
int assay_rule_index_add(struct assay_rule_index *index, const char *pattern,
                         struct assay_error *err);
void assay_rule_index_free(struct assay_rule_index *index);

/* The first rule that `matches`, which is asked only of those that might; or the number of rules.
 */
size_t assay_rule_index_find(const struct assay_rule_index *index, const char *name,
                             bool (*matches)(void *context, size_t rule), void *context);

#endif
