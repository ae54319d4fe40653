/* The parts of the detector, one by one: audits, saved operations, verdicts, workarounds and
 * graphs. */
#include <unistd.h>

#include "base/packet.h"
#include "eval/check/verdict.h"
#include "eval/check/workaround.h"
#include "eval/selftest/tester.h"
#include "kernels/audit/evidence.h"
#include "kernels/audit/listing.h"
#include "kernels/audit/validate.h"
#include "kernels/audit/words.h"
#include "tests/sim/sim.h"
#include "tests/unit/support.h"

/* The simulated GPU, and the self-test's cases for it. */
static struct assay_arena arena;
static struct assay_buffer listed;
static char folder[] = "/tmp/assay-audit-XXXXXX";

static int open_arena(void **state)
{
    (void)state;
    arena.backend = sim_open(&error);
    arena.reference = assay_cpu_open(assay_best_isa(), ASSAY_EXACT, &error);
    return arena.backend && arena.reference && mkdtemp(folder)
               ? assay_list_cases(&listed, arena.backend, &error)
               : -1;
}

static int close_arena(void **state)
{
    (void)state;
    assay_arena_free(&arena);
    assay_backend_close(arena.backend);
    assay_backend_close(arena.reference);
    assay_buffer_free(&listed);
    return rmdir(folder);
}

/* Fills `snapshot` with a small case of this kind, chosen by `seed`, and with its right result. */
static void run_case(struct assay_snapshot *snapshot, enum assay_op_kind kind, uint64_t seed)
{
    const struct assay_case *test;
    do
        test = (const struct assay_case *)listed.data +
               assay_random(&seed) % (listed.size / sizeof *test);
    while (test->op.kind != kind || test->backward || test->first_row || test->huge ||
           test->huge_weight || test->op.out.rows * test->op.out.cols > 20000);

    struct assay_case_result result;
    require(assay_case_fill(snapshot, test, seed, &error) == 0 &&
            assay_arena_run(&result, &arena, snapshot, 0, &error) == 0);
    if (result.verdict != ASSAY_CASE_PASSED)
        fail_msg("%s: %s", test->name, result.reason);
}

/* Multiplies one row of the result, and audits it again. */
static struct assay_audit audit_scaled(struct assay_snapshot *snapshot, float factor)
{
    const struct assay_view *out = &snapshot->op.out;
    char *row = snapshot->operands[ASSAY_OPERAND_OUT].after.data;
    float *values = scrap(out->cols, sizeof *values);
    out->type->decode(values, row, out->cols);
    for (size_t i = 0; i < out->cols; i++)
        values[i] *= factor;
    out->type->round(row, values, out->cols);

    struct assay_audit audit;
    require(assay_audit(&audit, snapshot, arena.reference, &error) == 0);
    return audit;
}

static void every_descriptor_is_whole(void **state)
{
    (void)state;
    for (enum assay_op_kind kind = 0; kind < ASSAY_OP_LIMIT; kind++) {
        const struct assay_op_info *info = assay_ops[kind];
        struct assay_listing list = {&(struct assay_buffer){0}, arena.reference, 0};
        assert_non_null(info);
        assert_true(!info->bound != !info->compare);
        assert_true(!info->operands[ASSAY_OPERAND_INDICES].use == !info->index_limit);
        assert_true(info->operands[ASSAY_OPERAND_PLACES].use);
        info->list_cases(&list);
        assert_true(list.cases->size > 0);
        assay_buffer_free(list.cases);
    }
}

/* Saves the operation's settings and the addresses of its listed operands, and makes it again from
 * those alone. Whatever is missing from its descriptor or from the saved words then shows. */
static void require_described(const struct assay_op *op)
{
    uint64_t words[ASSAY_OP_WORDS];
    struct assay_op copy = {0};
    assay_op_to_words(words, op);
    assert_true(assay_op_from_words(&copy, words));
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++)
        if (assay_operand_info(op, id)->use)
            assay_op_point(&copy, id, assay_op_operand(op, id).data);
    copy.name = op->name;
    copy.layer = op->layer;
    copy.origin.known = op->origin.known;
    copy.kernel = op->kernel;
    copy.workspace = op->workspace;
    for (size_t at = 0; at < sizeof copy; at++)
        if (((const char *)op)[at] != ((const char *)&copy)[at])
            fail_msg("%s loses byte %zu of struct assay_op", assay_ops[op->kind]->name, at);
}

static void require_described_observer(void *count, struct assay_backend *backend,
                                       const struct assay_op *op)
{
    (void)backend;
    require_described(op);
    ++*(size_t *)count;
}

static void descriptors_cover_the_cases(void **state)
{
    (void)state;
    const struct assay_case *cases = (const struct assay_case *)listed.data;
    for (size_t i = 0; i < listed.size / sizeof *cases; i++) {
        struct assay_op op = cases[i].op;
        op.bf16 &= !cases[i].backward; /* a backward case is never saved */
        require_described(&op);
    }
}

static void descriptors_cover_every_family(void **state)
{
    (void)state;
    const struct assay_type *f16 = &assay_types[ASSAY_F16], *q8_0 = &assay_types[ASSAY_Q8_0];
    const struct {
        struct assay_kv kv;
        struct assay_exec_options exec;
    } setups[] = {
        {{.keys = f16, .values = f16}, {0}},
        {{.keys = f16, .values = f16}, {.ubatch = 1}},
        {{.keys = q8_0, .values = q8_0, .tail = 4},
         {.off = ASSAY_FUSION, .activations = ASSAY_LLAMA_CPU}},
    };
    for (const struct assay_family *family = assay_families(); family->name; family++) {
        struct subject subject;
        subject_open(&subject, family, 1);
        for (size_t i = 0; i < ASSAY_COUNT(setups); i++) {
            struct assay_backend *gpu = sim_open(&error);
            struct assay_view logits;
            size_t count = 0;
            require(gpu);
            gpu->observer = &count;
            gpu->observe_after = require_described_observer;
            struct assay_pass *pass =
                assay_pass_open(subject.model, gpu, setups[i].kv, 8, setups[i].exec, &error);
            require(pass &&
                    assay_pass_forward(pass, subject.chunks.tokens, 0, 1, NULL, &error) == 0 &&
                    assay_pass_logits(&logits, pass, (int32_t[]){7}, 1, &error) == 0);
            assert_true(count > 0);
            assay_pass_close(pass);
            assay_backend_close(gpu);
        }
        subject_close(&subject);
    }
}

static void an_audit_sees_a_small_error(void **state)
{
    (void)state;
    for (enum assay_op_kind kind = 0; kind < ASSAY_OP_LIMIT; kind++)
        for (uint64_t seed = 0; seed < 6 && (assay_ops[kind]->bound || kind == ASSAY_OP_SCORE);
             seed++) {
            struct assay_snapshot snapshot = {0};
            run_case(&snapshot, kind, seed);
            struct assay_audit audit = audit_scaled(&snapshot, seed % 3 ? 1.01f : NAN);
            if (assay_audit_passed(&audit))
                fail_msg("%s passes, at %g times its bound", snapshot.name, audit.excess);
            assert_true(snapshot.op.slots || audit.row == 0);
            assay_snapshot_free(&snapshot);
        }
}

static void an_audit_sees_a_wrong_expert(void **state)
{
    (void)state;
    static const enum assay_operand_id results[] = {ASSAY_OPERAND_EXPERT_IDS, ASSAY_OPERAND_ORDER,
                                                    ASSAY_OPERAND_STARTS};
    for (size_t i = 0; i < ASSAY_COUNT(results); i++) {
        struct assay_snapshot snapshot = {0};
        struct assay_audit audit;
        run_case(&snapshot, ASSAY_OP_ROUTE, i);
        snapshot.operands[results[i]].after.data[0] ^= 1;
        require(assay_audit(&audit, &snapshot, arena.reference, &error) == 0);
        assert_false(assay_audit_passed(&audit));
        assay_snapshot_free(&snapshot);
    }
}

static void save_case(char path[PATH_MAX], struct assay_snapshot *snapshot, enum assay_op_kind kind)
{
    char name[96];
    run_case(snapshot, kind, 1);
    require(assay_evidence_save(name, snapshot, folder, &error) == 0 &&
            assay_path(path, &error, "%s/%s", folder, name) == 0);
}

/* With terms of both signs, a right kernel would fail it for 3% of all seeds. */
static void the_lone_bf16_sum_does_not_cancel(void **state)
{
    (void)state;
    const struct assay_case *test = (const struct assay_case *)listed.data,
                            *end = test + listed.size / sizeof *test;
    while (test < end && strcmp(test->name, "matmul_backward/1x1x8,bf16") != 0)
        test++;
    require(test < end);
    for (uint64_t seed = 0; seed < 20; seed++) {
        struct assay_snapshot snapshot = {0};
        require(assay_case_fill(&snapshot, test, seed, &error) == 0);
        const float *x = (const float *)snapshot.operands[ASSAY_OPERAND_IN].before.data,
                    *w = (const float *)snapshot.operands[ASSAY_OPERAND_WEIGHT].before.data;
        for (size_t i = 0; i < test->op.in.cols; i++)
            assert_true(x[i] * w[i] > 0);
        assay_snapshot_free(&snapshot);
    }
}

/* A backward case is never saved. */
static void every_case_could_be_loaded(void **state)
{
    (void)state;
    size_t refused = 0;
    const struct assay_case *test = (const struct assay_case *)listed.data;
    for (size_t i = 0; i < listed.size / sizeof *test; i++, test++) {
        const struct assay_snapshot snapshot = {.op = test->op,
                                                .window = {0, assay_op_rows(&test->op)}};
        if (test->backward || !assay_ops[test->op.kind]->validate ||
            assay_sizes_are_valid(&snapshot))
            continue;
        print_error("%s\n", test->name);
        refused++;
    }
    assert_int_equal(refused, 0);
}

static void a_saved_operation_gives_the_same_bits(void **state)
{
    (void)state;
    for (enum assay_op_kind kind = 0; kind < ASSAY_OP_LIMIT; kind++) {
        if (!assay_ops[kind]->validate) /* it is never saved */
            continue;
        struct assay_snapshot saved = {0}, loaded = {0};
        struct assay_case_result result;
        char path[PATH_MAX];
        save_case(path, &saved, kind);
        require(assay_evidence_load(&loaded, path, &error) == 0 &&
                assay_arena_run(&result, &arena, &loaded, 1, &error) == 0);
        assert_int_equal(result.verdict, ASSAY_CASE_PASSED);
        for (size_t id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
            assert_int_equal(loaded.operands[id].after.size, saved.operands[id].after.size);
            assert_memory_equal(loaded.operands[id].after.data, saved.operands[id].after.data,
                                saved.operands[id].after.size);
        }
        assay_snapshot_free(&saved);
        assay_snapshot_free(&loaded);
        unlink(path);
    }
}

/* Each has a sound checksum, and a wrong setting or index. Those that load must also run. */
static void altered_operations_never_crash(void **state)
{
    (void)state;
    static const struct assay_packet_kind format = {"assay-op", 2, "a saved operation", 1 << 30};
    size_t refused = 0, run = 0;
    uint64_t seed = 9;
    for (enum assay_op_kind kind = 0; kind < ASSAY_OP_LIMIT; kind++) {
        if (!assay_ops[kind]->validate) /* it is never saved */
            continue;
        struct assay_snapshot snapshot = {0};
        struct assay_buffer content = {0};
        char path[PATH_MAX];
        save_case(path, &snapshot, kind);
        require(assay_packet_read(&content, path, &format, &error) == 0);
        for (int round = 0; round < 150; round++) {
            char *byte =
                     content.data + 96 +
                     assay_random(&seed) % assay_min(content.size / 8 - 12, 4 + ASSAY_OP_WORDS) * 8,
                 kept = *byte;
            *byte = (char)(round % 2 ? kept ^ 1 << assay_random(&seed) % 8 : 0);
            require(assay_packet_write(path, &format, &content, &error) == 0);
            *byte = kept;

            struct assay_snapshot altered = {0};
            struct assay_case_result result;
            bool loads = assay_evidence_load(&altered, path, &error) == 0;
            require(loads ? assay_arena_run(&result, &arena, &altered, 0, &error) == 0
                          : error.status == ASSAY_BAD_INPUT);
            *(loads ? &run : &refused) += 1;
            assay_snapshot_free(&altered);
        }
        assay_buffer_free(&content);
        assay_snapshot_free(&snapshot);
        unlink(path);
    }
    assert_true(refused > 200 && run > 200);
}

/* Judges four chunks whose KLDs are these multiples of the floor. `causes` has a letter for each:
 * '-' for none, 'b' for an operation out of its bound, 's' for a wrong score. */
static void expect_verdicts(const double multiples[4], const char *causes, const char *expected)
{
    struct assay_chunk_check chunks[4];
    char found[5] = "";
    for (size_t i = 0; i < 4; i++)
        chunks[i] = (struct assay_chunk_check){
            .judge = multiples[i] < 0 ? ASSAY_UNJUDGED : ASSAY_BY_CPU,
            .device_ppl = 9,
            .trimmed_kld = multiples[i] * 1e-6,
            .floor = 1e-6,
            .scoring_gap = causes[i] == 's' ? 0.01 : 0,
            .finding.cause = causes[i] == 'b' ? ASSAY_OUT_OF_BOUND : ASSAY_NO_CAUSE};
    require(assay_judge(chunks, 4, 1e-6, &error) == 0);
    for (size_t i = 0; i < 4; i++)
        found[i] = "nodc"[chunks[i].verdict];
    assert_string_equal(found, expected);
}

static void verdict_rules(void **state)
{
    (void)state;
    expect_verdicts((double[]){1, 90, 0, -1}, "----", "ooon"); /* a suspect that replay cleared */
    expect_verdicts((double[]){1, 101, 1, NAN}, "----", "ococ");
    expect_verdicts((double[]){1, 21, 1, 1}, "-b-b", "ocod");
    expect_verdicts((double[]){6, 7, 2, 5}, "----", "ddod");
    expect_verdicts((double[]){60, 70, 2000, 50}, "b---", "ddcd");
    expect_verdicts((double[]){2e5, 2e5, 2e5, 2e5}, "----", "cccc");
    expect_verdicts((double[]){1, 1, 1, 1}, "s---", "cooo");

    struct assay_score scores[200] = {[17] = {.kld = 5}};
    double mean = -1;
    require(assay_trimmed_kld(&mean, scores, 200, &error) == 0);
    assert_true(mean == 0);
    scores[18].kld = NAN;
    require(assay_trimmed_kld(&mean, scores, 200, &error) == 0);
    assert_true(isnan(mean));
}

/* Either of two sets cures. */
static int try_switches(bool *passes, void *context, unsigned set, struct assay_error *err)
{
    (void)err;
    const unsigned *workarounds = context;
    *passes = (set & workarounds[0]) == workarounds[0] || (set & workarounds[1]) == workarounds[1];
    return 0;
}

static void the_workaround_is_the_smallest(void **state)
{
    (void)state;
    uint64_t seed = 4;
    for (int round = 0; round < 300; round++) {
        uint64_t bits = assay_random(&seed);
        unsigned workarounds[2], candidates = (bits | bits >> 8) & ASSAY_ALL_SWITCHES, found;
        int least = 0;
        for (size_t i = 0; i < 2; i++) {
            bits = assay_random(&seed);
            workarounds[i] =
                (bits & bits >> 8 & ASSAY_ALL_SWITCHES) | 1u << assay_random(&seed) % 7;
            if (!(workarounds[i] & ~candidates) &&
                (!least || __builtin_popcount(workarounds[i]) < least))
                least = __builtin_popcount(workarounds[i]);
        }
        require(assay_smallest_workaround(&found, candidates, (unsigned)round % 8, try_switches,
                                          workarounds, &error) == 0);
        assert_int_equal(__builtin_popcount(found), least);
        assert_true(!least || found == workarounds[0] || found == workarounds[1]);
    }
    for (size_t bad = 1; bad <= 20; bad++)
        assert_true(pow(1 - (double)bad / 20, (double)assay_runs_to_clear(bad, 20)) < 0.01);
}

static size_t graphs_held(void)
{
    size_t count = 0;
    for (size_t i = 0; i < ASSAY_MAX_GRAPHS; i++)
        count += ((const struct sim *)arena.backend)->graphs.cached[i].graph != NULL;
    return count;
}

/* Far more graphs than the cache holds, each met three times: launched, captured and replayed. */
static void graphs_are_never_stale(void **state)
{
    (void)state;
    float *x = scrap(8, sizeof *x), sum = 0;
    struct assay_op op = {.kind = ASSAY_OP_GATHER,
                          .name = "add",
                          .accumulate = true,
                          .in = assay_view_of(&assay_types[ASSAY_F32], 1, 4)};
    op.out = op.in;
    op.in.data = x;
    op.out.data = x + 4;
    x[0] = 1;
    for (int n = 0; n < 30 * ASSAY_MAX_GRAPHS; n++) {
        sum += op.scale = (float)(n - n % 3);
        assay_graph_begin(arena.backend);
        assay_op_run(arena.backend, &op);
        assert_true(n < 3 || x[4] < sum);
        assay_graph_end(arena.backend);
        assert_true(x[4] == sum);
    }
    assert_int_equal(graphs_held(), ASSAY_MAX_GRAPHS);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_descriptor_is_whole),
        cmocka_unit_test(descriptors_cover_the_cases),
        cmocka_unit_test(descriptors_cover_every_family),
        cmocka_unit_test_teardown(an_audit_sees_a_small_error, free_scraps),
        cmocka_unit_test(an_audit_sees_a_wrong_expert),
        cmocka_unit_test(the_lone_bf16_sum_does_not_cancel),
        cmocka_unit_test(every_case_could_be_loaded),
        cmocka_unit_test(a_saved_operation_gives_the_same_bits),
        cmocka_unit_test(altered_operations_never_crash),
        cmocka_unit_test(verdict_rules),
        cmocka_unit_test(the_workaround_is_the_smallest),
        cmocka_unit_test_teardown(graphs_are_never_stale, free_scraps),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, open_arena, close_arena);
}
