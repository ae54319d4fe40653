#include "eval/selftest/tester.h"

#include "base/random.h"
#include "eval/selftest/gradients.h"
#include "kernels/audit/evidence.h"
#include "kernels/cpu/cpu.h"

enum {
    SHIFTS = 61
};

static int run_case(struct assay_case_result *result, struct assay_snapshot *snapshot,
                    struct assay_tester *tester, const struct assay_test_request *request,
                    struct assay_error *err)
{
    if (request->kind == ASSAY_RUN_FILE) {
        if (assay_evidence_load(snapshot, request->path, err) != 0)
            return -1;
    } else {
        const struct assay_case *test =
            (const struct assay_case *)tester->cases.data + request->index;
        const uint64_t seed = assay_random_stream(request->round, request->index);
        if (assay_case_fill(snapshot, test, seed, err) != 0)
            return -1;
        if (test->backward)
            return assay_test_backward(result, &tester->arena, snapshot, ~seed, err);
    }
    return assay_arena_run(result, &tester->arena, snapshot, request->round % SHIFTS, err);
}

static int run(struct assay_buffer *reply, struct assay_tester *tester,
               const struct assay_test_request *request, struct assay_error *err)
{
    struct assay_snapshot snapshot = {0};
    struct assay_case_result result;
    const int status = run_case(&result, &snapshot, tester, request, err);
    if (status == 0)
        assay_buffer_append(reply, &result, sizeof result);
    assay_snapshot_free(&snapshot);
    return status;
}

static void list_labels(struct assay_buffer *reply, const struct assay_tester *tester)
{
    const struct assay_case *cases = (const struct assay_case *)tester->cases.data;
    for (size_t i = 0; i < tester->cases.size / sizeof *cases; i++) {
        struct assay_case_label label = {.heavy = cases[i].first_row > 0};
        memcpy(label.name, cases[i].name, sizeof label.name);
        assay_buffer_append(reply, &label, sizeof label);
    }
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
    arena->backend->allow_overflow = true;
    reply->size = 0;
    if (asked->kind == ASSAY_LIST_CASES)
        list_labels(reply, tester);
    else if (run(reply, tester, asked, err) != 0)
        return -1;
    return assay_buffer_check(reply, err);
}

void assay_tester_free(struct assay_tester *tester)
{
    assay_arena_free(&tester->arena);
    assay_backend_close(tester->arena.reference);
    assay_buffer_free(&tester->cases);
}
