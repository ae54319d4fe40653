/* The backward pass, and the factors that distillation tunes with it. The gradients' values are
 * compared with PyTorch's in tests/cli/test_gradients.py. */
#include <omp.h>

#include "base/fingerprint.h"
#include "engine/backward.h"
#include "engine/backward_fit.h"
#include "quantize/distil/factors.h"
#include "quantize/distil/rates.h"
#include "quantize/distil/schedule.h"
#include "quantize/encode/encoders.h"
#include "quantize/pool.h"
#include "tests/unit/support.h"

enum {
    CONTEXT = 40 /* over one segment of a recurrence */
};

struct summary {
    struct assay_fingerprint bits;
    double squares;
};

static int summarize(void *context, const struct assay_gradient *gradient, struct assay_error *err)
{
    (void)err;
    struct summary *summary = context;
    for (size_t r = 0; r < gradient->values.rows; r++) {
        const float *g = assay_view_row(&gradient->values, r);
        assert_true(assay_gradient_row(gradient, r) < gradient->tensor->rows);
        assay_fingerprint_add(&summary->bits, g, gradient->values.cols * sizeof *g);
        for (size_t i = 0; i < gradient->values.cols; i++)
            summary->squares += (double)g[i] * g[i];
    }
    return 0;
}

/* The second run must owe nothing to what the first left in memory. */
static struct summary gradients_of(const struct subject *student, const struct assay_model *teacher,
                                   enum assay_isa isa, size_t kept_layers)
{
    const struct assay_chunks *chunks = &student->chunks;
    struct assay_backend *cpu = assay_cpu_open(isa, ASSAY_EXACT, &error);
    require(cpu != NULL);
    struct assay_backward *backward =
        assay_backward_open(student->model, teacher, cpu, CONTEXT, &error);
    require(backward && assay_backward_keep(backward, kept_layers, &error) == 0);
    struct summary runs[2] = {0};
    for (size_t i = 0; i < ASSAY_COUNT(runs); i++) {
        const struct assay_gradient_sink sink = {summarize, &runs[i]};
        double kld;
        require(assay_backward_teach(backward, chunks->tokens, 1, &error) == 0);
        require(assay_backward_run(&kld, backward, NULL, 1, &sink, &error) == 0);
    }
    assert_memory_equal(runs[0].bits.words, runs[1].bits.words, sizeof runs[0].bits.words);
    assay_backward_close(backward);
    assay_backend_close(cpu);
    return runs[0];
}

static void gradients_repeat_their_bits(void **state)
{
    (void)state;
    static const char *const families[] = {"gemma4", "qwen35moe", "granitehybrid"};
    const int threads = omp_get_max_threads();
    for (size_t i = 0; i < ASSAY_COUNT(families); i++) {
        struct subject subject;
        subject_open(&subject, family_named(families[i]), 1);
        struct assay_model *original = assay_model_open(subject.source, &error);
        require(original != NULL);
        const struct summary plain = gradients_of(&subject, original, ASSAY_ISA_PLAIN, 0);
        assert_true(plain.squares > 0 && isfinite(plain.squares));
        omp_set_num_threads(threads + 2);
        const struct summary best = gradients_of(&subject, original, assay_best_isa(), 0);
        omp_set_num_threads(threads);
        assert_memory_equal(plain.bits.words, best.bits.words, sizeof best.bits.words);
        free(original);
        subject_close(&subject);
    }
}

static void keeping_layers_changes_no_bit(void **state)
{
    (void)state;
    for (const struct assay_family *family = assay_families(); family->name; family++) {
        struct subject subject;
        subject_open(&subject, family, 1);
        struct assay_model *original = assay_model_open(subject.source, &error);
        require(original != NULL);
        const size_t n_layers = original->hparams.n_layers;
        const struct summary rerun = gradients_of(&subject, original, assay_best_isa(), 0),
                             kept =
                                 gradients_of(&subject, original, assay_best_isa(),
                                              n_layers - (size_t)(family - assay_families()) % 2);
        if (memcmp(rerun.bits.words, kept.bits.words, sizeof kept.bits.words) != 0)
            fail_msg("%s: the gradients differ", family->name);
        free(original);
        subject_close(&subject);
    }
}

static void a_model_has_no_gradient_against_itself(void **state)
{
    (void)state;
    struct subject subject;
    subject_open(&subject, family_named("llama"), 1);
    assert_true(gradients_of(&subject, subject.model, assay_best_isa(), 0).squares == 0);
    subject_close(&subject);
}

static void a_missing_backward_kernel_is_named(void **state)
{
    (void)state;
    struct subject subject;
    subject_open(&subject, family_named("qwen35"), 1);
    struct assay_backend *cpu = assay_cpu_open(assay_best_isa(), ASSAY_EXACT, &error);
    const struct assay_backward_plan plan = {
        .student = subject.model, .context = CONTEXT, .most_chunks = 1};
    require(cpu && assay_backward_fit(cpu, &plan, &error) == 0);
    cpu->backward[ASSAY_OP_DELTA].launch = NULL;
    assert_int_equal(assay_backward_fit(cpu, &plan, &error), -1);
    assert_non_null(strstr(error.message, "no backward kernel for delta"));
    assay_backend_close(cpu);
    subject_close(&subject);
}

/* Each tensor's whole gradient, by its number in the source. */
struct collection {
    struct assay_backend *backend;
    float **tensors;
};

static int collect(void *context, const struct assay_gradient *gradient, struct assay_error *err)
{
    const struct collection *all = context;
    const struct assay_view *values = &gradient->values;
    struct assay_view host = *values;
    host.data = assay_alloc(values->rows, values->stride, err);
    require(host.data && all->backend->download(all->backend, host.data, values->data,
                                                values->rows * values->stride, err) == 0);
    for (size_t r = 0; r < host.rows; r++)
        for (size_t i = 0; i < host.cols; i++)
            all->tensors[gradient->index][assay_gradient_row(gradient, r) * host.cols + i] +=
                assay_floats_at(&host, r)[i];
    free(host.data);
    return 0;
}

/* A random gradient, which is the same on each device and needs no second model. */
static float **fisher_gradients(const struct subject *subject, struct assay_backend *backend)
{
    const struct assay_source *source = subject->model->source;
    struct collection all = {backend, scrap(source->tensor_count, sizeof(float *))};
    for (size_t i = 0; i < source->tensor_count; i++)
        all.tensors[i] = scrap(source->tensors[i].rows * source->tensors[i].cols, sizeof(float));
    const struct assay_backward_plan plan = {
        .student = subject->model, .context = CONTEXT, .most_chunks = 2};
    require(assay_backward_fit(backend, &plan, &error) == 0);
    struct assay_backward *backward =
        assay_backward_open(subject->model, NULL, backend, CONTEXT, &error);
    require(backward &&
            assay_backward_fisher(backward, subject->chunks.tokens, 2,
                                  &(struct assay_gradient_sink){collect, &all}, &error) == 0);
    assay_backward_close(backward);
    return all.tensors;
}

/* The GPU's matmuls round to BF16, and that can change a token's experts. */
static void gpu_gradients_are_near_the_cpus(void **state)
{
    struct assay_backend *gpu = gpu_or_skip(),
                         *cpu = assay_cpu_open(assay_best_isa(), ASSAY_EXACT, &error);
    require(cpu != NULL);
    for (const struct assay_family *family = assay_families(); family->name; family++) {
        struct subject subject;
        subject_open(&subject, family, 2);
        float **exact = fisher_gradients(&subject, cpu), **found = fisher_gradients(&subject, gpu);
        const struct assay_source *source = subject.model->source;
        const double bound = subject.model->hparams.n_experts ? 0.6 : 0.04;
        for (size_t t = 0; t < source->tensor_count; t++) {
            double squares = 0, errors = 0;
            for (size_t i = 0; i < source->tensors[t].rows * source->tensors[t].cols; i++) {
                squares += (double)exact[t][i] * exact[t][i];
                errors += pow((double)found[t][i] - exact[t][i], 2);
            }
            if (!(errors <= bound * bound * squares))
                fail_msg("%s: %s is off by %g", family->name, source->tensors[t].name,
                         sqrt(errors / squares));
        }
        subject_close(&subject);
        free_scraps(state);
    }
    assay_backend_close(cpu);
}

/* The gradient of a row's logits must have a mean of 0 and the covariance diag(p) - p^T p. */
static void random_gradients_have_the_fisher_information(void **state)
{
    (void)state;
    enum {
        ROWS = 40000,
        COLS = 4
    };
    static const float p[COLS] = {0.6f, 0.3f, 0.09f, 0.01f};
    float(*logits)[COLS] = scrap(ROWS, sizeof *logits), (*g)[COLS] = scrap(ROWS, sizeof *g);
    int32_t *seeds = scrap(ROWS, sizeof *seeds);
    for (size_t r = 0; r < ROWS; r++) {
        seeds[r] = (int32_t)r;
        for (size_t i = 0; i < COLS; i++) {
            logits[r][i] = logf(p[i]) + 3;
            g[r][i] = 0;
        }
    }
    struct assay_view view = {
        .type = &assay_types[ASSAY_F32], .rows = ROWS, .cols = COLS, .stride = sizeof *g};
    struct assay_op op = {.kind = ASSAY_OP_SCORE, .out.rows = ROWS, .in = view, .indices = seeds},
                    d = {.in = view, .scale = 1};
    op.in.data = logits;
    d.in.data = g;
    struct assay_backend *cpu = assay_cpu_open(assay_best_isa(), ASSAY_EXACT, &error);
    require(cpu != NULL);
    assay_queue_backward(cpu, &op, &d);
    assay_backend_close(cpu);
    for (size_t i = 0; i < COLS; i++)
        for (size_t j = 0; j < COLS; j++) {
            double mean = 0, covariance = 0;
            for (size_t r = 0; r < ROWS; r++) {
                mean += g[r][i] / ROWS;
                covariance += g[r][i] * g[r][j] / ROWS;
            }
            assert_true(fabs(mean) < 0.02 * sqrtf(p[i]));
            assert_true(fabs(covariance - ((i == j) * p[i] - p[i] * p[j])) <
                        0.02 * sqrtf(p[i] * p[j]));
        }
}

static bool is_tuned(const struct assay_type *type)
{
    return type->id == ASSAY_F32 || (assay_is_coarse(type) && type->id != ASSAY_MXFP4 &&
                                     type->id != ASSAY_NVFP4 && type->id != ASSAY_IQ1_M);
}

/* Powers of two are exact. */
static void a_factor_multiplies_its_block(void **state)
{
    (void)state;
    enum {
        COLS = 1024
    };
    float values[COLS], factors[COLS], before[COLS], after[COLS];
    uint64_t random = 5;
    for (size_t i = 0; i < COLS; i++) {
        values[i] = assay_random_bell(&random);
        factors[i] = ldexpf(1, (int)((i + 1) % 3));
    }
    for (const struct assay_type *type = assay_types; type < assay_types + ASSAY_TYPE_LIMIT;
         type++) {
        if (!type->name || !assay_can_encode(type))
            continue;
        void *blocks = scrap(1, assay_row_bytes(type, COLS));
        assay_encode(blocks, type, values, NULL, false, COLS, assay_best_isa());
        type->decode(before, blocks, COLS);
        assay_apply_factors(blocks, type, factors, COLS / type->block_weights);
        type->decode(after, blocks, COLS);
        for (size_t i = 0; i < COLS; i++)
            if (after[i] != before[i] * (is_tuned(type) ? factors[i / type->block_weights] : 1))
                fail_msg("%s: weight %zu went from %g to %g", type->name, i, before[i], after[i]);
    }
}

static void a_gpu_scales_blocks_as_the_cpu_does(void **state)
{
    (void)state;
    enum {
        COLS = 4096
    };
    struct assay_backend *gpu = gpu_or_skip();
    struct assay_pool_thread *main_thread = assay_pool_open(gpu, &error);
    require(main_thread != NULL);
    float values[COLS], factors[COLS];
    uint64_t random = 6;
    for (size_t i = 0; i < COLS; i++) {
        values[i] = assay_random_bell(&random) / 50;
        factors[i] = 1 + assay_random_bell(&random) / 10;
    }
    struct assay_area stored = {0}, uploaded = {0};
    require(assay_area_fill(&uploaded, gpu, factors, sizeof factors, &error) == 0);
    for (const struct assay_type *type = assay_types; type < assay_types + ASSAY_TYPE_LIMIT;
         type++) {
        if (!type->name || !assay_can_encode(type))
            continue;
        const size_t bytes = assay_row_bytes(type, COLS), count = COLS / type->block_weights;
        void *blocks = scrap(1, bytes), *found = scrap(1, bytes);
        assay_encode(blocks, type, values, NULL, false, COLS, assay_best_isa());
        require(assay_area_fill(&stored, gpu, blocks, bytes, &error) == 0);
        const struct assay_block_scaling job =
            assay_scaling_of(stored.data, type, uploaded.data, count);
        main_thread->encoders->scale_blocks(gpu, &job);
        require(gpu->download(gpu, found, stored.data, bytes, &error) == 0);
        assay_apply_factors(blocks, type, factors, count);
        if (memcmp(found, blocks, bytes) != 0)
            fail_msg("%s: the bytes differ", type->name);
    }
    assay_area_release(&stored, gpu);
    assay_area_release(&uploaded, gpu);
    assay_pool_close(main_thread);
}

static void each_epoch_has_every_chunk_that_is_not_held_out(void **state)
{
    struct assay_backend gpu = {.name = "cuda:0"};
    uint64_t random = 7;
    for (int trial = 0; trial < 50; trial++) {
        const struct assay_chunks chunks = {.count = 8 + assay_random(&random) % 1500,
                                            .context = 64 + assay_random(&random) % 5000};
        struct assay_distil_schedule schedule;
        require(assay_plan_distillation(&schedule, &chunks, &gpu, &error) == 0);
        assert_int_equal(schedule.held_out + schedule.epoch, chunks.count);
        assert_true(schedule.held_out > 0 && schedule.batch > 0);
        assert_in_range(schedule.trained, schedule.epoch, 5 * schedule.epoch);
        size_t *uses = scrap(chunks.count, sizeof *uses);
        for (size_t i = 0; i < schedule.trained; i++)
            assert_int_equal(uses[schedule.order[schedule.held_out + i]]++, i / schedule.epoch);
        for (size_t i = 0; i < schedule.held_out; i++)
            assert_int_equal(uses[schedule.order[i]]++, 0);
        free(schedule.order);
        free_scraps(state);
    }
}

static void a_learning_rate_halves_with_each_bit(void **state)
{
    (void)state;
    const enum assay_type_id types[] = {ASSAY_Q4_0, ASSAY_Q5_0, ASSAY_F32, ASSAY_Q8_0};
    struct assay_tensor tensors[ASSAY_COUNT(types)];
    struct assay_factors *factors = scrap(1, sizeof *factors + 5 * sizeof(size_t));
    for (size_t i = 0; i < ASSAY_COUNT(types); i++) {
        const struct assay_type *type = &assay_types[types[i]];
        tensors[i] = (struct assay_tensor){
            .type = type, .rows = 1, .cols = 32, .bytes = assay_row_bytes(type, 32)};
        factors->starts[i + 1] = assay_min(i + 1, 3); /* the last is not tuned */
    }
    float rates[3];
    assay_set_learning_rates(
        rates, factors,
        &(struct assay_source){.tensors = tensors, .tensor_count = ASSAY_COUNT(tensors)});
    assert_true(rates[1] > 0 && fabs(rates[0] / rates[1] - 2.0) < 1e-5);
    assert_true(fabs(rates[2] / rates[1] - sqrt(2)) < 1e-5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_repeat_their_bits),
        cmocka_unit_test(keeping_layers_changes_no_bit),
        cmocka_unit_test(a_model_has_no_gradient_against_itself),
        cmocka_unit_test(a_missing_backward_kernel_is_named),
        cmocka_unit_test_teardown(gpu_gradients_are_near_the_cpus, free_scraps),
        cmocka_unit_test_teardown(random_gradients_have_the_fisher_information, free_scraps),
        cmocka_unit_test_teardown(a_factor_multiplies_its_block, free_scraps),
        cmocka_unit_test_teardown(a_gpu_scales_blocks_as_the_cpu_does, free_scraps),
        cmocka_unit_test_teardown(each_epoch_has_every_chunk_that_is_not_held_out, free_scraps),
        cmocka_unit_test_teardown(a_learning_rate_halves_with_each_bit, free_scraps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
