#include "eval/selftest/tester.h"

#include "base/random.h"
#include "kernels/audit/evidence.h"
#include "kernels/cpu/cpu.h"

enum {
    SHIFTS = 61
};

static int run(struct assay_buffer *reply, struct assay_tester *tester,
               const struct assay_test_request *request, struct assay_error *err)
{
    const struct assay_case *cases = (const struct assay_case *)tester->cases.data;
    struct assay_snapshot snapshot = {0};
    struct assay_case_result result;
    int status = request->kind == ASSAY_RUN_FILE
                     ? assay_evidence_load(&snapshot, request->path, err)
                     : assay_case_fill(&snapshot, &cases[request->index],
                                       assay_random_stream(request->round, request->index), err);
    if (status == 0)
        status = assay_arena_run(&result, &tester->arena, &snapshot, request->round % SHIFTS, err);
    if (status == 0)
        assay_buffer_append(reply, &result, sizeof result);
    assay_snapshot_free(&snapshot);
    return status;
}

int assay_test(struct assay_buffer *reply, struct assay_tester *tester,
               const struct assay_buffer *request, struct assay_error *err)
{
    const struct assay_test_request *asked = (const struct assay_test_request *)request->data;
    struct assay_arena *arena = &tester->arena;
    if (!arena->reference) {
        arena->reference = assay_cpu_open(ASSAY_ISA_PLAIN, ASSAY_EXACT, err);
        if (!arena->reference || assay_list_cases(&tester->cases, arena->backend, err) != 0)
            return -1;
    }
    arena->backend->lenient = true;
    reply->size = 0;
    if (asked->kind != ASSAY_LIST_CASES && run(reply, tester, asked, err) != 0)
        return -1;
    for (size_t i = 0;
         asked->kind == ASSAY_LIST_CASES && i < tester->cases.size / sizeof(struct assay_case);
         i++) {
        const struct assay_case *test = (const struct assay_case *)tester->cases.data + i;
        struct assay_case_label label = {.heavy = test->first_row > 0};
        memcpy(label.name, test->name, sizeof label.name);
        assay_buffer_append(reply, &label, sizeof label);
    }
    return assay_buffer_check(reply, err);
}

void assay_tester_free(struct assay_tester *tester)
{
    assay_arena_free(&tester->arena);
    assay_backend_close(tester->arena.reference);
    assay_buffer_free(&tester->cases);
}
