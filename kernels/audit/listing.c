#include "kernels/audit/listing.h"

#include <stdarg.h>

#include "kernels/switches.h"

void assay_add_case(struct assay_listing *list, struct assay_case test, const char *format, ...)
{
    struct assay_op *op = &test.op;
    const struct assay_kernel_entry *usual = assay_pick_kernel(list->backend, op);
    op->off = list->off;
    op->layer = -1;
    const struct assay_kernel_entry *kernel = assay_pick_kernel(list->backend, op);
    bool retyped = list->off & ASSAY_TENSOR_CORES &&
                   list->backend->matmul_input_type->id != ASSAY_F32 &&
                   (op->in.matmul_input || op->out.matmul_input || assay_ops[op->kind]->of_weights);
    if (!kernel || (list->off && kernel == usual && !retyped))
        return;
    char details[72], off[96];
    va_list args;
    va_start(args, format);
    vsnprintf(details, sizeof details, format, args);
    va_end(args);
    snprintf(test.name, sizeof test.name, "%s/%s%s%.12s", kernel->name, details,
             list->off ? ",no-" : "", assay_switches_text(off, list->off));
    assay_buffer_append(list->cases, &test, sizeof test);
}

size_t assay_place_spans(struct assay_case *test, size_t *rows, const struct span_layout *layout)
{
    struct assay_sequences *sequences = &test->op.sequences;
    size_t cached = 0;
    sequences->spans = (struct assay_span *)present;
    sequences->span_count = ASSAY_CASE_SPANS;
    *rows = 0;
    for (size_t i = 0; i < ASSAY_CASE_SPANS; i++) {
        struct assay_span *span = &test->spans[i];
        *span = layout->spans[i];
        span->cache_row += (int32_t)test->first_row;
        *rows += (size_t)span->rows;
        cached = (size_t)span->cache_row + (size_t)span->position + (size_t)span->rows;
        sequences->most_rows = assay_max(sequences->most_rows, (size_t)span->rows);
        sequences->most_keys = assay_max(sequences->most_keys, cached - (size_t)span->cache_row);
    }
    return cached;
}
