/* Whole forward passes: bits that repeat, and the check with faults planted in its way. */
#include <omp.h>

#include "eval/check.h"
#include "eval/statistics.h"
#include "tests/unit/support.h"

static struct assay_kv cache(const char *name)
{
    struct assay_kv kv;
    require(assay_kv_parse(&kv, name, &error) == 0);
    return kv;
}

static struct assay_backend *open_cpu(enum assay_isa isa, enum assay_arithmetic arithmetic)
{
    struct assay_backend *cpu = assay_cpu_open(isa, arithmetic, &error);
    require(cpu != NULL);
    return cpu;
}

static const struct assay_score *scores_of(const struct subject *subject,
                                           struct assay_chunks chunks, const char *kv,
                                           struct assay_backend *backend)
{
    struct assay_entry entry = {.model = subject->model, .kv = cache(kv)};
    require(assay_measure(&entry, 1, &chunks, backend, &error) == 0);
    require(assay_require_finite(&entry, 1, &chunks, &error) == 0);
    size_t bytes = chunks.count * chunks.scored * sizeof *entry.scores;
    void *kept = memcpy(scrap(bytes, 1), entry.scores, bytes);
    free(entry.scores);
    return kept;
}

/* Again, with chunks alone, and in waves that end inside the text. */
static void check_waves(const struct subject *subject, const char *kv,
                        struct assay_backend *backend, const struct assay_score *expected)
{
    struct assay_chunks chunks = subject->chunks;
    size_t chunk_bytes = chunks.scored * sizeof *expected, wave_rows = backend->wave_rows;
    assert_memory_equal(scores_of(subject, chunks, kv, backend), expected,
                        chunks.count * chunk_bytes);
    for (size_t i = 1; i < chunks.count; i += chunks.count - 2)
        assert_memory_equal(scores_of(subject, assay_chunks_part(chunks, i, 1), kv, backend),
                            expected + i * chunks.scored, chunk_bytes);
    backend->wave_rows = (chunks.count / 2 + 1) * chunks.context;
    const struct assay_score *in_two_waves = scores_of(subject, chunks, kv, backend);
    backend->wave_rows = wave_rows;
    assert_memory_equal(in_two_waves, expected, chunks.count * chunk_bytes);
}

/* A real model, if one is named, stands for all the families. */
static const struct assay_family *const *families(void)
{
    static const struct assay_family *const one[] = {&assay_llama, NULL};
    return assay_setting("ASSAY_TEST_MODEL") ? one : assay_families;
}

static void cpu_bits_repeat(void **state)
{
    (void)state;
    int threads = omp_get_max_threads();
    for (const struct assay_family *const *family = families(); *family; family++) {
        struct subject subject;
        subject_open(&subject, *family, 3);
        const char *kv = (family - families()) % 2 ? "f16" : "int8";
        const struct assay_score *reference = NULL;
        for (enum assay_isa isa = ASSAY_ISA_PLAIN; isa <= assay_best_isa(); isa++) {
            struct assay_backend *cpu = open_cpu(isa, ASSAY_EXACT);
            omp_set_num_threads(threads);
            if (isa == ASSAY_ISA_PLAIN)
                reference = scores_of(&subject, subject.chunks, kv, cpu);
            cpu->tile_rows = 2 * subject.chunks.context;
            omp_set_num_threads(isa == ASSAY_ISA_AVX2 ? (threads + 1) / 2 : threads + 1);
            if (isa != ASSAY_ISA_PLAIN || isa == assay_best_isa())
                check_waves(&subject, kv, cpu, reference);
            assay_backend_close(cpu);
        }
        subject_close(&subject);
    }
    omp_set_num_threads(threads);
}

static void gpu_bits_repeat(void **state)
{
    (void)state;
    struct assay_backend *gpu = gpu_or_skip();
    for (const struct assay_family *const *family = families(); *family; family++) {
        struct subject subject;
        subject_open(&subject, *family, assay_setting("ASSAY_TEST_TEXT") ? 41 : 12);
        check_waves(&subject, "f16", gpu, scores_of(&subject, subject.chunks, "f16", gpu));
        check_waves(&subject, "int8", gpu, scores_of(&subject, subject.chunks, "int8", gpu));
        subject_close(&subject);
    }
}

static void random_models_are_peaked(void **state)
{
    (void)state;
    struct subject subject;
    struct assay_backend *cpu = open_cpu(assay_best_isa(), ASSAY_EXACT);
    subject_open(&subject, &assay_llama, 2);
    struct assay_pass *pass =
        assay_pass_open(subject.model, cpu, cache("f16"), subject.chunks.context, &error);
    static const int32_t rows[] = {10,  20,  30,  40,  50,  60,  70,  80,
                                   110, 120, 130, 140, 150, 160, 170, 180};
    struct assay_view logits = {0};
    require(pass && assay_pass_forward(pass, subject.chunks.tokens, 2, NULL, &error) == 0 &&
            assay_pass_logits(&logits, pass, rows, ASSAY_COUNT(rows), &error) == 0);
    double entropy = 0;
    for (size_t r = 0; r < logits.rows; r++) {
        const float *x = assay_view_row(&logits, r);
        double sum = 0, moment = 0;
        for (size_t i = 0; i < logits.cols; i++) {
            sum += exp((double)x[i]);
            moment += exp((double)x[i]) * x[i];
        }
        entropy += (log(sum) - moment / sum) / (double)logits.rows;
    }
    print_message("entropy: %.2f nats\n", entropy);
    assert_true(entropy > 1.5 && entropy < 4);
    assay_pass_close(pass);
    assay_backend_close(cpu);
    subject_close(&subject);
}

/* Runs layer 1's attention again for some chunks, wrongly, over the right result. */
struct fault {
    size_t first_chunk, chunks;
    float scale_factor;
};

static void plant(void *observer, struct assay_backend *backend, const struct assay_op *op)
{
    const struct fault *fault = observer;
    if (op->kind != ASSAY_OP_ATTENTION || op->layer != 1)
        return;
    struct assay_op wrong = *op;
    wrong.attention.spans += fault->first_chunk;
    wrong.attention.span_count = fault->chunks;
    wrong.scale *= fault->scale_factor;
    backend->kernels[ASSAY_OP_ATTENTION](backend, &wrong);
}

/* `expected` has a letter for each chunk: not run, ok, drift or collapse. */
static struct assay_check check_with(const struct subject *subject, struct assay_backend *device,
                                     const char *kv, size_t baseline, struct fault *fault,
                                     const char *expected)
{
    struct assay_check check;
    device->observe = fault ? plant : NULL;
    device->observer = fault;
    int status =
        assay_check_device(&check, &(struct assay_entry){.model = subject->model, .kv = cache(kv)},
                           &subject->chunks, baseline, device, &error);
    device->observe = NULL;
    require(status == 0);
    char found[16] = "";
    for (size_t i = 0; i < check.count; i++)
        found[i] = "nodc"[check.chunks[i].verdict];
    print_message("%s cache, %s: verdicts %s, mean KLD %.2e, floor %.2e\n", kv,
                  fault ? "planted fault" : "no fault", found, check.kld, check.floor);
    free(check.chunks);
    assert_string_equal(found, expected);
    assert_int_equal(check.passed, strpbrk(expected, "dc") == NULL);
    return check;
}

static void check_names_the_chunk(struct assay_backend *device)
{
    for (const struct assay_family *const *family = families(); *family; family++) {
        struct subject subject;
        subject_open(&subject, *family, 4);
        assert_true(check_with(&subject, device, "f16", 4, NULL, "oooo").kld <= 1e-5);
        check_with(&subject, device, "int8", 4, NULL, "oooo");
        check_with(&subject, device, "f16", 4, &(struct fault){2, 1, 0.8f}, "ooco");
        check_with(&subject, device, "int8", 4, &(struct fault){1, 1, 0.5f}, "ocoo");
        /* A chunk that the CPU does not see still fails if it is not finite. */
        check_with(&subject, device, "f16", 2, &(struct fault){3, 1, NAN}, "onoc");
        subject_close(&subject);
    }
}

static void check_on_a_simulated_gpu(void **state)
{
    (void)state;
    struct assay_backend *device = open_cpu(assay_best_isa(), ASSAY_LIKE_GPU);
    check_names_the_chunk(device);
    assay_backend_close(device);
}

static void check_on_the_gpu(void **state)
{
    (void)state;
    check_names_the_chunk(gpu_or_skip());
}

/* Judges four chunks with these KLDs, in multiples of a floor of 1e-6. */
static void expect_verdicts(const double multiples[4], double scoring_gap, const char *expected)
{
    struct assay_chunk_check chunks[4];
    for (size_t i = 0; i < 4; i++)
        chunks[i] = (struct assay_chunk_check){.device_ppl = 9,
                                               .compared = true,
                                               .baseline_ppl = 9,
                                               .kld = multiples[i] * 1e-6,
                                               .trimmed_kld = multiples[i] * 1e-6,
                                               .floor = 1e-6,
                                               .scoring_gap = i ? 0 : scoring_gap};
    struct assay_check check = {.chunks = chunks, .count = 4};
    assay_judge(&check);
    for (size_t i = 0; i < 4; i++)
        assert_int_equal("nodc"[chunks[i].verdict], expected[i]);
    assert_int_equal(check.passed, strcmp(expected, "oooo") == 0);
}

static void verdict_rules(void **state)
{
    (void)state;
    expect_verdicts((double[]){1, 9, 0, 3}, 0, "oooo");
    expect_verdicts((double[]){1, 21, 1, NAN}, 0, "ococ");
    expect_verdicts((double[]){6, 7, 2, 5}, 0, "ddod");
    expect_verdicts((double[]){1, 1, 1, 1}, 0.01, "cooo");

    struct assay_score scores[200] = {[17] = {.kld = 5}};
    double mean = -1;
    require(assay_trimmed_kld(&mean, scores, 200, &error) == 0);
    assert_true(mean == 0);
    scores[18].kld = NAN;
    require(assay_trimmed_kld(&mean, scores, 200, &error) == 0);
    assert_true(isnan(mean));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(cpu_bits_repeat, free_scraps),
        cmocka_unit_test_teardown(gpu_bits_repeat, free_scraps),
        cmocka_unit_test(random_models_are_peaked),
        cmocka_unit_test(check_on_a_simulated_gpu),
        cmocka_unit_test(check_on_the_gpu),
        cmocka_unit_test(verdict_rules),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
