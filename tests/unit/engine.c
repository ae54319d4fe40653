/* Whole forward passes, whose bits must repeat whatever the schedule; and the sampler. */
#include <inttypes.h>
#include <omp.h>
#include <xxhash.h>

#include "engine/continuations.h"
#include "engine/fit.h"
#include "engine/mixer.h"
#include "eval/check/baseline.h"
#include "eval/measure.h"
#include "eval/statistics.h"
#include "tests/unit/support.h"

/* A coarse one gets a tail. */
static struct assay_kv cache(const char *name)
{
    struct assay_kv kv;
    require(assay_kv_parse(&kv, name, &error) == 0);
    return assay_kv_with(kv, true, assay_is_coarse(kv.keys) ? 21 : 0);
}

static struct assay_backend *open_cpu(enum assay_isa isa, enum assay_arithmetic arithmetic)
{
    struct assay_backend *cpu = assay_cpu_open(isa, arithmetic, &error);
    require(cpu != NULL);
    return cpu;
}

static const struct assay_score *scores_by(struct assay_exec_options exec,
                                           const struct subject *subject,
                                           struct assay_chunks chunks, const char *kv,
                                           struct assay_backend *backend)
{
    struct assay_entry entry = {.model = subject->model, .kv = cache(kv), .exec = exec};
    require(assay_measure(&entry, 1, &chunks, backend, &error) == 0);
    require(assay_require_finite(&entry, 1, &chunks, &error) == 0);
    size_t bytes = chunks.count * chunks.scored * sizeof *entry.scores;
    void *kept = memcpy(scrap(bytes, 1), entry.scores, bytes);
    assay_entry_free(&entry);
    return kept;
}

static const struct assay_score *scores_of(const struct subject *subject,
                                           struct assay_chunks chunks, const char *kv,
                                           struct assay_backend *backend)
{
    return scores_by((struct assay_exec_options){0}, subject, chunks, kv, backend);
}

/* Again, with chunks alone, and in waves that end inside the text. */
static void check_waves(const struct subject *subject, const char *kv,
                        struct assay_backend *backend, const struct assay_score *expected)
{
    struct assay_chunks chunks = subject->chunks;
    size_t chunk_bytes = chunks.scored * sizeof *expected, wave_rows = backend->best.wave_rows;
    assert_memory_equal(scores_of(subject, chunks, kv, backend), expected,
                        chunks.count * chunk_bytes);
    for (size_t i = 1; i < chunks.count; i += chunks.count - 2)
        assert_memory_equal(scores_of(subject, assay_chunks_part(chunks, i, 1), kv, backend),
                            expected + i * chunks.scored, chunk_bytes);
    backend->best.wave_rows = (chunks.count / 2 + 1) * chunks.context;
    const struct assay_score *in_two_waves = scores_of(subject, chunks, kv, backend);
    backend->best.wave_rows = wave_rows;
    assert_memory_equal(in_two_waves, expected, chunks.count * chunk_bytes);
}

/* The family after `family`, or the first if that is NULL, or NULL after the last. A real model, if
 * one is named, stands for all the families. */
static const struct assay_family *next_family(const struct assay_family *family)
{
    if (!family)
        return assay_families();
    if (assay_setting("ASSAY_TEST_MODEL") || !family[1].name)
        return NULL;
    return family + 1;
}

/* The sanitizers make a pass ten times as slow, so under them most tests take only two families. */
static const struct assay_family *next_affordable(const struct assay_family *family)
{
#ifdef __SANITIZE_ADDRESS__
    if (!family)
        return family_named("gemma4");
    return family == family_named("gemma4") ? family_named("qwen35moe") : NULL;
#else
    return next_family(family);
#endif
}

/* MLA's keys are its values, so they cannot have two types. */
static bool has_mla(const struct assay_family *family)
{
    return family->mixer == &assay_mla_mixer;
}

/* Each call gives the next of three, and `turn` counts them. */
static const char *next_cache(const struct assay_family *family, size_t *turn)
{
    static const char *const caches[] = {"int8", "f16", "turbo3/q5_1"};
    const char *cache = caches[(*turn)++ % ASSAY_COUNT(caches)];
    return has_mla(family) ? "int8" : cache;
}

static void cpu_bits_repeat(void **state)
{
    (void)state;
    int threads = omp_get_max_threads();
    size_t turn = 0;
    for (const struct assay_family *family = NULL; (family = next_affordable(family));) {
        struct subject subject;
        subject_open(&subject, family, 3);
        const char *kv = next_cache(family, &turn);
        const struct assay_score *reference = NULL;
        for (enum assay_isa isa = ASSAY_ISA_PLAIN; isa <= assay_best_isa(); isa++) {
            struct assay_backend *cpu = open_cpu(isa, ASSAY_EXACT);
            omp_set_num_threads(threads);
            if (isa == ASSAY_ISA_PLAIN)
                reference = scores_of(&subject, subject.chunks, kv, cpu);
            cpu->best.tile_rows = 2 * subject.chunks.context;
            omp_set_num_threads(isa == ASSAY_ISA_PLAIN + 1 ? (threads + 1) / 2 : threads + 1);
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
    for (const struct assay_family *family = NULL; (family = next_family(family));) {
        struct subject subject;
        subject_open(&subject, family, assay_setting("ASSAY_TEST_TEXT") ? 41 : 12);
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
    subject_open(&subject, family_named("llama"), 2);
    struct assay_pass *pass =
        assay_pass_open(subject.model, cpu, cache("f16"), subject.chunks.context,
                        (struct assay_exec_options){0}, &error);
    static const int32_t rows[] = {10,  20,  30,  40,  50,  60,  70,  80,
                                   110, 120, 130, 140, 150, 160, 170, 180};
    struct assay_view logits = {0};
    require(pass && assay_pass_forward(pass, subject.chunks.tokens, 0, 2, NULL, &error) == 0 &&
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

static void cpu_bits_do_not_follow_the_micro_batch(void **state)
{
    (void)state;
    static const struct assay_exec_options schedules[] = {
        {.ubatch = 1},
        {.ubatch = 3, .sequences = 2, .off = ASSAY_FUSION},
        {.ubatch = 37, .sequences = 3},
        {.off = ASSAY_ALL_SWITCHES}};
    struct assay_backend *cpu = open_cpu(assay_best_isa(), ASSAY_EXACT);
    size_t turn = 0;
    for (const struct assay_family *family = NULL; (family = next_affordable(family));) {
        struct subject subject;
        subject_open(&subject, family, 3);
        const char *kv = next_cache(family, &turn);
        const struct assay_score *expected = scores_of(&subject, subject.chunks, kv, cpu);
        for (size_t i = 0; i < ASSAY_COUNT(schedules); i++) {
            const struct assay_score *found =
                scores_by(schedules[i], &subject, subject.chunks, kv, cpu);
            size_t count = subject.chunks.count * subject.chunks.scored;
            if (schedules[i].off & ASSAY_FUSION) /* which adds to the residual in another order */
                assert_true(fabs(assay_means(found, count).ppl / assay_means(expected, count).ppl -
                                 1) < 2e-3);
            else
                assert_memory_equal(found, expected, count * sizeof *found);
        }
        subject_close(&subject);
    }
    assay_backend_close(cpu);
}

/* Three chunks, each long enough that a sliding cache drops positions several times. */
static struct assay_chunks long_chunks(const struct subject *subject)
{
    struct assay_chunks chunks;
    require(assay_chunks_load(&chunks, (struct assay_text_spec){.name = "sample"},
                              &subject->model->source->keys,
                              (struct assay_protocol){.context = 1100, .wanted = 3}, &error) == 0);
    assert_int_equal(chunks.count, 3);
    return chunks;
}

static void a_sliding_cache_gives_the_bits_of_a_whole_one(void **state)
{
    (void)state;
    static const struct {
        const char *family, *kv;
        struct assay_exec_options exec;
    } cases[] = {{"gemma4", "q4_0", {.ubatch = 37, .sequences = 2}},
                 {"gpt-oss", "kvarn4", {.ubatch = 300, .sequences = 2}},
                 {"lfm3", "f16", {.ubatch = 1, .sequences = 3}}};
    struct assay_backend *cpu = open_cpu(assay_best_isa(), ASSAY_EXACT);
    for (size_t i = 0; i < ASSAY_COUNT(cases); i++) {
        struct subject subject;
        subject_open(&subject, family_named(cases[i].family), 1);
        const struct assay_chunks chunks = long_chunks(&subject);
        assert_memory_equal(scores_by(cases[i].exec, &subject, chunks, cases[i].kv, cpu),
                            scores_of(&subject, chunks, cases[i].kv, cpu),
                            chunks.count * chunks.scored * sizeof(struct assay_score));
        free(chunks.tokens);
        subject_close(&subject);
    }
    assay_backend_close(cpu);
}

static void only_the_full_layers_caches_grow_with_the_context(void **state)
{
    (void)state;
    struct subject subject;
    struct assay_backend *cpu = open_cpu(assay_best_isa(), ASSAY_EXACT);
    subject_open(&subject, family_named("gpt-oss"), 1);
    const struct assay_hparams *hparams = &subject.model->hparams;
    assert_true(hparams->n_layers == 2 && hparams->layers[0].window && !hparams->layers[1].window);
    size_t bytes[2][2]; /* by sequences, and by context */
    for (size_t i = 0; i < 4; i++) {
        const struct assay_decoder_plan plan = {
            .kv = cache("f16"), .sequences = 1 + i / 2, .context = 1024 << i % 2, .ubatch = 1};
        require(assay_decoder_bytes(&bytes[i / 2][i % 2], subject.model, cpu, &plan, &error) == 0);
    }
    const struct assay_layer *full = &hparams->layers[1];
    assert_int_equal((bytes[1][1] - bytes[0][1]) - (bytes[1][0] - bytes[0][0]),
                     1024 * (full->key_cols + full->value_cols) * sizeof(uint16_t));
    subject_close(&subject);
    assay_backend_close(cpu);
}

/* A GPU's decoding has other kernels than its waves, so the two are only close. */
static void gpu_decodes_over_a_sliding_cache(void **state)
{
    (void)state;
    struct assay_backend *gpu = gpu_or_skip();
    struct subject subject;
    subject_open(&subject, family_named("gpt-oss"), 1);
    const struct assay_chunks chunks = long_chunks(&subject);
    const size_t count = chunks.count * chunks.scored;
    const struct assay_score *alone =
        scores_by((struct assay_exec_options){.ubatch = 1}, &subject, chunks, "f16", gpu);
    assert_memory_equal(scores_by((struct assay_exec_options){.ubatch = 1, .sequences = 2},
                                  &subject, chunks, "f16", gpu),
                        alone, count * sizeof *alone);
    const double in_waves = assay_means(scores_of(&subject, chunks, "f16", gpu), count).ppl;
    assert_true(fabs(assay_means(alone, count).ppl / in_waves - 1) < 1e-2);
    free(chunks.tokens);
    subject_close(&subject);
}

static void gpu_decoding_gives_the_same_bits(void **state)
{
    (void)state;
    static const struct assay_exec_options schedules[] = {
        {.ubatch = 1, .sequences = 2},
        {.ubatch = 1, .sequences = 4, .off = ASSAY_GRAPHS},
        {.ubatch = 1, .sequences = 8},
        {.ubatch = 1, .sequences = 8, .off = ASSAY_OVERLAP}};
    struct assay_backend *gpu = gpu_or_skip();
    size_t turn = 0;
    for (const struct assay_family *family = NULL; (family = next_affordable(family));) {
        struct subject subject;
        subject_open(&subject, family, 8);
        const char *kv = next_cache(family, &turn);
        const struct assay_score *alone =
            scores_by((struct assay_exec_options){.ubatch = 1}, &subject, subject.chunks, kv, gpu);
        for (size_t i = 0; i < ASSAY_COUNT(schedules); i++)
            assert_memory_equal(scores_by(schedules[i], &subject, subject.chunks, kv, gpu), alone,
                                8 * subject.chunks.scored * sizeof *alone);
        subject_close(&subject);
    }
}

static uint64_t checksum_of(const struct assay_family *family)
{
    struct subject subject;
    subject_open(&subject, family, 2);
    const char *kv = has_mla(family) ? "q8_0" : "q8_0/f16";
    uint64_t sum = ASSAY_ARITHMETIC_VERSION;
    for (enum assay_arithmetic arithmetic = ASSAY_EXACT; arithmetic <= ASSAY_LIKE_GPU;
         arithmetic++) {
        struct assay_backend *cpu = open_cpu(assay_best_isa(), arithmetic);
        sum = XXH3_64bits_withSeed(scores_of(&subject, subject.chunks, kv, cpu),
                                   2 * subject.chunks.scored * sizeof(struct assay_score), sum);
        assay_backend_close(cpu);
    }
    subject_close(&subject);
    return sum;
}

/* Cached baselines are trusted for as long as ASSAY_ARITHMETIC_VERSION stays the same. If a
 * checksum changes because the arithmetic did, raise that version. If only the random model
 * changed, renew the checksum. A new family adds a row, and must leave the other rows alone. */
/* clang-format off */
static const struct {
    const char *family;
    uint64_t sum;
} checksums[] = {
    {"gpt2", 0x674bad2e24739cf6u},
    {"llama", 0x05228f3d6c8daf5au},
    {"qwen2", 0x38f4f188a24889d0u},
    {"qwen3", 0x503ab2d583f20afau},
    {"granitemoe", 0x3e517a8dde4fd592u},
    {"qwen3moe", 0x3ce7ca0abbbb6bfau},
    {"olmoe", 0x320dc2daa6f45831u},
    {"gemma3", 0x34af1b7d022b4fceu},
    {"gemma4", 0x2eb1eff2a0608cfcu},
    {"gpt-oss", 0x5cf923abc67a9008u},
    {"deepseek2", 0x86645d5c553743ebu},
    {"qwen35", 0x5fd07de97164344cu},
    {"qwen35moe", 0xca6067887cee9129u},
    {"granite", 0xac2e0e3669caf4eeu},
    {"smollm3", 0xa85b7651c074467cu},
    {"qwen3vl", 0x503ab2d583f20afau},
    {"qwen3vlmoe", 0x3ce7ca0abbbb6bfau},
    {"mistral3", 0x13389b7a63145427u},
    {"qwen3next", 0x08b007d902007118u},
    {"glm4moe", 0x6d87e7358e10582eu},
    {"glm4", 0x264275faf22b3d17u},
    {"minimax-m2", 0x382df37eceb7e308u},
    {"olmo2", 0xecec391a20e4b1e6u},
    {"phi3", 0x2226a4273f98120du},
    {"gemma2", 0x4b7eecbb8f35200fu},
    {"muse-glimmer", 0xcd41a996eadb35d5u},
    {"hy_v3", 0x0e9ca7be092b4a2du},
    {"flint", 0x77b3c01af75af09bu},
    {"laguna", 0x67b40a3424da8180u},
    {"step35", 0x88798d428e2741d3u},
    {"k2-horizon", 0xabad43f8b6775fcdu},
    {"lfm2", 0xa6fb8dd2650d73f4u},
    {"lfm2moe", 0xe5cda3ca769b0975u},
    {"lfm3", 0xe64960b184d4177cu},
    {"granitehybrid", 0x9eec62ea58ec729du},
    {"nemotron_h", 0x6d5495a7ab77a1dfu},
    {"nemotron_h_moe", 0x7e1c18ac1cfe7f94u},
    {"kimi-linear", 0x7f18c1b851311b44u},
    {"deepseek32", 0x7f0a124688c9a9d2u},
    {"glm-dsa", 0xb2f909c789393a08u},
    {"qwen4exp", 0x06d98a5412e6472cu},
};
/* clang-format on */

static void each_family_keeps_its_bits(void **state)
{
    (void)state;
    if (assay_setting("ASSAY_TEST_MODEL"))
        skip();
    size_t matches = 0, count = 0;
    for (const struct assay_family *family = assay_families(); family->name; family++, count++) {
        const uint64_t sum = checksum_of(family);
        size_t row = 0;
        while (row < ASSAY_COUNT(checksums) && strcmp(checksums[row].family, family->name) != 0)
            row++;
        if (row < ASSAY_COUNT(checksums) && checksums[row].sum == sum)
            matches++;
        else
            print_error("not among the checksums: {\"%s\", 0x%016" PRIx64 "u},\n", family->name,
                        sum);
    }
    assert_int_equal(matches, count);
    assert_int_equal(matches, ASSAY_COUNT(checksums));
}

static void sampling_follows_the_softmax(void **state)
{
    (void)state;
    float logits[] = {0, 3, -1, 3, 2, 1};
    size_t counts[ASSAY_COUNT(logits)] = {0};
    uint64_t seed = 2;
    assert_int_equal(assay_sample(logits, 6, (struct assay_sampling){0, 40}, &seed), 1);
    for (int draw = 0; draw < 40000; draw++)
        counts[assay_sample(logits, 6, (struct assay_sampling){2, 4}, &seed)]++;
    for (size_t id = 0; id < 6; id++) {
        double share =
            logits[id] < 1 ? 0 : exp(logits[id] / 2.0) / (2 * exp(1.5) + exp(1) + exp(0.5));
        assert_true(fabs((double)counts[id] / 40000 - share) <= 0.04 * share);
    }
    logits[5] = NAN;
    assert_int_equal(assay_sample(logits, 6, (struct assay_sampling){0, 40}, &seed), -1);
}

enum {
    CONTINUED = 11,
    CONTINUED_LENGTH = 19
};

/* Of prompts of 1 to 4 tokens. With no `sequences` side by side, the weights are streamed. */
static const int32_t *continue_text(const struct subject *subject, struct assay_backend *backend,
                                    size_t sequences, bool decoded)
{
    struct assay_continuations job = {.model = subject->model,
                                      .backend = backend,
                                      .sampling = {1, 40},
                                      .count = CONTINUED,
                                      .length = CONTINUED_LENGTH,
                                      .tokens =
                                          scrap(CONTINUED, CONTINUED_LENGTH * sizeof(int32_t)),
                                      .prompt_lengths = scrap(CONTINUED, sizeof(size_t)),
                                      .random = scrap(CONTINUED, sizeof(uint64_t))};
    for (size_t i = 0; i < job.count; i++) {
        job.prompt_lengths[i] = 1 + i % 4;
        job.random[i] = assay_random_stream(1, i);
        memcpy(job.tokens + i * job.length, subject->chunks.tokens + i,
               job.prompt_lengths[i] * sizeof(int32_t));
    }
    struct assay_decoder_plan plan;
    require(assay_plan_continuations(&plan, job.model, backend, job.count, job.length, &error) ==
            0);
    plan.sequences = sequences;
    plan.decoded = decoded;
    require((sequences ? assay_continue_resident(&job, &plan, &error)
                       : assay_continue_streamed(&job, &error)) == 0);
    for (size_t i = 0; i < job.count; i++)
        assert_memory_equal(job.tokens + i * job.length, subject->chunks.tokens + i,
                            job.prompt_lengths[i] * sizeof(int32_t));
    return job.tokens;
}

/* A GPU's two schedules have other kernels, so only the CPU's are compared. */
static void check_continuations(struct assay_backend *backend)
{
    const size_t bytes = sizeof(int32_t) * CONTINUED * CONTINUED_LENGTH;
    for (const struct assay_family *family = assay_families(); family->name; family++) {
        struct subject subject;
        subject_open(&subject, family, 1);
        const int32_t *expected =
            continue_text(&subject, backend, CONTINUED, backend->matrix_type != NULL);
        assert_memory_not_equal(expected + 4, expected + CONTINUED_LENGTH + 4,
                                (CONTINUED_LENGTH - 4) * sizeof(int32_t));
        assert_memory_equal(continue_text(&subject, backend, 5, false), expected, bytes);
        if (!backend->matrix_type)
            assert_memory_equal(continue_text(&subject, backend, 0, false), expected, bytes);
        subject_close(&subject);
    }
    assay_backend_close(backend);
}

static void cpu_continuations_do_not_follow_the_schedule(void **state)
{
    (void)state;
    check_continuations(open_cpu(assay_best_isa(), ASSAY_EXACT));
}

static void gpu_continuations_do_not_follow_the_batch(void **state)
{
    (void)state;
    check_continuations(gpu_or_skip());
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(cpu_bits_repeat, free_scraps),
        cmocka_unit_test_teardown(gpu_bits_repeat, free_scraps),
        cmocka_unit_test(random_models_are_peaked),
        cmocka_unit_test_teardown(cpu_bits_do_not_follow_the_micro_batch, free_scraps),
        cmocka_unit_test_teardown(a_sliding_cache_gives_the_bits_of_a_whole_one, free_scraps),
        cmocka_unit_test(only_the_full_layers_caches_grow_with_the_context),
        cmocka_unit_test_teardown(gpu_decodes_over_a_sliding_cache, free_scraps),
        cmocka_unit_test_teardown(gpu_decoding_gives_the_same_bits, free_scraps),
        cmocka_unit_test_teardown(each_family_keeps_its_bits, free_scraps),
        cmocka_unit_test(sampling_follows_the_softmax),
        cmocka_unit_test_teardown(cpu_continuations_do_not_follow_the_schedule, free_scraps),
        cmocka_unit_test_teardown(gpu_continuations_do_not_follow_the_batch, free_scraps),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
