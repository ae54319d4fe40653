#include "datasets/overlap.h"

#include <string.h>

#include "base/file.h"

#include "base/map.h"

enum {
    NGRAM_TOKENS = 32
};

static size_t ngrams_in(const struct assay_chunks *chunks)
{
    return assay_max(chunks->count * chunks->context, NGRAM_TOKENS - 1) - (NGRAM_TOKENS - 1);
}

static struct assay_string ngram_at(const struct assay_chunks *chunks, size_t at)
{
    return (struct assay_string){(const char *)(chunks->tokens + at),
                                 NGRAM_TOKENS * sizeof *chunks->tokens};
}

int assay_overlap(double *share, const struct assay_chunks *text, const struct assay_chunks *other,
                  struct assay_error *err)
{
    struct assay_map known;
    if (assay_map_init(&known, ngrams_in(other), err) != 0)
        return -1;
    for (size_t at = 0; at < ngrams_in(other); at++)
        assay_map_add(&known, ngram_at(other, at), 0);
    size_t shared = 0;
    for (size_t at = 0; at < ngrams_in(text); at++)
        shared += assay_map_find(&known, ngram_at(text, at)) >= 0;
    *share = (double)shared / (double)assay_max(ngrams_in(text), 1);
    assay_map_free(&known);
    return 0;
}

static bool is_name_of(struct assay_string name, const char *text)
{
    static const char *const wikitext[] = {"wikitext2", "wiki.test.raw", NULL};
    if (assay_listed(text, wikitext))
        return assay_string_is(name, wikitext[0]) || assay_string_is(name, wikitext[1]);
    return assay_string_is(name, text);
}

/* The names of a merged imatrix are joined by commas, and llama-quantize's is a path. */
bool assay_was_calibrated_on(const struct assay_keys *keys, const char *text)
{
    for (const char *names = assay_keys_text(keys, "quantize.imatrix.dataset", ""); *names;) {
        const char *comma = strstr(names, ", "), *end = comma ? comma : names + strlen(names),
                   *start = end;
        while (start > names && start[-1] != '/')
            start--;
        if (is_name_of((struct assay_string){start, (size_t)(end - start)}, assay_base_name(text)))
            return true;
        names = comma ? comma + 2 : end;
    }
    return false;
}
