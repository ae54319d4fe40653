#include "kernels/audit/words.h"

#include <assert.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/ops/info.h"

struct setting {
    size_t offset, size;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): a member's name cannot have them */
/* clang-format off */
#define SETTING(member) {offsetof(struct assay_op, member), sizeof((struct assay_op *)0)->member}

/* A unit test fails if a self-test case has a setting that is in neither list. */
static const struct setting before_views[] = {
    SETTING(kind), SETTING(off), SETTING(scale), SETTING(epsilon), SETTING(accumulate),
    SETTING(centre), SETTING(activation), SETTING(heads.size), SETTING(heads.adjacent),
    SETTING(heads.hadamard), SETTING(head_dim), SETTING(sequences.span_count),
    SETTING(sequences.most_rows), SETTING(sequences.most_keys), SETTING(routing.experts),
    SETTING(routing.used), SETTING(routing.picks), SETTING(origin.count), SETTING(heads.signs),
    SETTING(attention.tail), SETTING(rounding),
};

static const struct setting after_views[] = {
    SETTING(heads.normed), SETTING(heads.nope_dims), SETTING(attention.window),
    SETTING(sequences.context), SETTING(gating.share), SETTING(gating.unnormalized),
    SETTING(gating.groups), SETTING(gating.groups_used),
};
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses) */

/* The words of a view. */
enum {
    TYPE, /* its id plus 1, or 0 for none */
    ROWS,
    COLS,
    STRIDE,
    MATMUL_INPUT,
    STORED,
    VIEW_WORDS
};

static_assert(ASSAY_COUNT(before_views) +
                      (size_t)VIEW_WORDS * (ASSAY_OPERAND_STATE + 1 - ASSAY_OPERAND_OUT) +
                      ASSAY_COUNT(after_views) ==
                  ASSAY_OP_WORDS,
              "every word is used");

/* These two return the next word. */
static uint64_t *put_settings(uint64_t *word, const struct assay_op *op,
                              const struct setting *settings, size_t count)
{
    for (size_t i = 0; i < count; i++)
        memcpy(word++, (const char *)op + settings[i].offset, settings[i].size);
    return word;
}

static const uint64_t *get_settings(struct assay_op *op, const uint64_t *word,
                                    const struct setting *settings, size_t count)
{
    for (size_t i = 0; i < count; i++, word++) {
        const uint64_t value = settings[i].size == sizeof(bool) ? *word != 0 : *word;
        memcpy((char *)op + settings[i].offset, &value, settings[i].size);
    }
    return word;
}

void assay_op_to_words(uint64_t words[ASSAY_OP_WORDS], const struct assay_op *op)
{
    memset(words, 0, ASSAY_OP_WORDS * sizeof *words);
    uint64_t *word = put_settings(words, op, before_views, ASSAY_COUNT(before_views));
    for (enum assay_operand_id id = ASSAY_OPERAND_OUT; assay_is_view(id);
         id++, word += VIEW_WORDS) {
        const struct assay_view *view = assay_op_view(op, id);
        if (!view)
            continue;
        word[TYPE] = view->type ? view->type->id + 1 : 0;
        word[ROWS] = view->rows;
        word[COLS] = view->cols;
        word[STRIDE] = view->stride;
        word[MATMUL_INPUT] = view->matmul_input;
        word[STORED] = view->stored;
    }
    put_settings(word, op, after_views, ASSAY_COUNT(after_views));
}

/* `view` is NULL if the kind has none in this place. */
static bool get_view(struct assay_view *view, const uint64_t word[VIEW_WORDS])
{
    if (!view)
        return !word[TYPE] && !word[COLS];
    if (word[TYPE] > ASSAY_TABLE_LIMIT || (word[TYPE] && !assay_types[word[TYPE] - 1].name))
        return false;
    *view = (struct assay_view){.type = word[TYPE] ? &assay_types[word[TYPE] - 1] : NULL,
                                .rows = word[ROWS],
                                .cols = word[COLS],
                                .stride = word[STRIDE],
                                .matmul_input = word[MATMUL_INPUT] != 0,
                                .stored = word[STORED] != 0};
    return true;
}

bool assay_op_from_words(struct assay_op *op, const uint64_t words[ASSAY_OP_WORDS])
{
    const uint64_t *word = get_settings(op, words, before_views, ASSAY_COUNT(before_views));
    if ((unsigned)op->kind >= ASSAY_OP_LIMIT)
        return false;
    for (enum assay_operand_id id = ASSAY_OPERAND_OUT; assay_is_view(id); id++, word += VIEW_WORDS)
        if (!get_view(assay_op_view(op, id), word))
            return false;
    get_settings(op, word, after_views, ASSAY_COUNT(after_views));
    return true;
}
