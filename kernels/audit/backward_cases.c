/* The cases of the backward kernels. They are the forward ones, as a tape would have them. */
#include "kernels/audit/cases.h"
#include "kernels/audit/listing.h"

enum {
    MOST_OF_A_KIND = 48,
    FEWEST_ROWS = 16, /* in the longest sequence */
};

/* Everything is F32, and each sequence starts here. */
static void put_on_tape(struct assay_case *test)
{
    struct assay_op *op = &test->op;
    op->off = ASSAY_TENSOR_CORES;
    op->state = (struct assay_view){0};
    for (enum assay_operand_id id = ASSAY_OPERAND_OUT; assay_is_view(id); id++) {
        struct assay_view *view = assay_op_view(op, id);
        if (view && view->data)
            *view = matrix(ASSAY_F32, view->rows, view->cols);
    }
    for (size_t i = 0; i < ASSAY_CASE_SPANS; i++)
        test->spans[i].position = 0;
    op->sequences.most_keys = op->sequences.most_rows;
    if (assay_ops[op->kind]->adjust_backward_case)
        assay_ops[op->kind]->adjust_backward_case(op);
    test->huge = test->huge_weight = false;
    test->backward = true;
}

static bool is_among(const struct assay_case *test, const struct assay_buffer *cases)
{
    const struct assay_case *others = (const struct assay_case *)cases->data;
    const void *bytes = &test->op; /* an operation has no padding */
    for (size_t i = 0; i < cases->size / sizeof *others; i++)
        if (memcmp((const void *)&others[i].op, bytes, sizeof test->op) == 0)
            return true;
    return false;
}

static void list_distinct(struct assay_buffer *distinct, struct assay_backend *backend,
                          enum assay_op_kind kind)
{
    struct assay_buffer forward = {0};
    assay_ops[kind]->list_cases(&(struct assay_listing){&forward, backend, 0});
    struct assay_case *tests = (struct assay_case *)forward.data;
    for (size_t i = 0; i < forward.size / sizeof *tests; i++) {
        const struct assay_op *op = &tests[i].op;
        const bool is_short = op->sequences.spans && op->sequences.most_rows < FEWEST_ROWS;
        if (tests[i].first_row || op->attention.tail || is_short)
            continue;
        put_on_tape(&tests[i]);
        if (!is_among(&tests[i], distinct))
            assay_buffer_append(distinct, &tests[i], sizeof *tests);
    }
    distinct->failed |= forward.failed;
    assay_buffer_free(&forward);
}

static void add_named(struct assay_buffer *cases, const struct assay_case *from, bool bf16)
{
    struct assay_case test = *from;
    test.op.bf16 = bf16;
    snprintf(test.name, sizeof test.name, "%s_backward%.90s%s", assay_ops[test.op.kind]->name,
             strchr(from->name, '/'), bf16 ? ",bf16" : "");
    assay_buffer_append(cases, &test, sizeof test);
}

void assay_list_backward_cases(struct assay_buffer *cases, struct assay_backend *backend,
                               enum assay_op_kind kind)
{
    struct assay_buffer distinct = {0};
    list_distinct(&distinct, backend, kind);
    const struct assay_case *tests = (const struct assay_case *)distinct.data;
    const size_t count = distinct.size / sizeof *tests, taken = assay_min(count, MOST_OF_A_KIND);
    for (size_t i = 0; i < taken; i++) {
        add_named(cases, &tests[i * count / taken], false);
        if (backend->matrix_type && !backend->lacks_bf16 && assay_ops[kind]->takes_bf16)
            add_named(cases, &tests[i * count / taken], true);
    }
    cases->failed |= distinct.failed;
    assay_buffer_free(&distinct);
}
