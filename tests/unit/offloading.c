/* What a GPU does when it is short of memory must change no bit. This is built twice: for the
 * simulated GPU, and for a real one. */
#include <xxhash.h>

#include "quantize/facts.h"
#include "quantize/gptq/gptaq.h"
#include "quantize/gptq/gptq.h"
#include "quantize/gptq/layer_fit.h"
#include "tests/unit/support.h"

enum {
    CHUNKS = 3
};

/* A quick run takes two, whose layers carry keys or a state. The sanitizers make a pass ten times
 * as slow. */
static bool is_affordable(const struct assay_family *family)
{
#ifdef __SANITIZE_ADDRESS__
    return family == family_named("qwen35moe");
#else
    return !assay_setting("ASSAY_TEST_QUICK") || family == family_named("gemma4") ||
           family == family_named("qwen35moe");
#endif
}

/* A tile is one chunk under any limit, so the Hessians are always summed in the same order. */
static struct assay_backend *gpu_for(const struct subject *subject)
{
    struct assay_backend *gpu = gpu_or_skip();
    gpu->best.tile_rows = subject->chunks.context;
    gpu->limits = gpu->best;
    return gpu;
}

/* Of the residual stream after the last layer. `peak` gets the memory that the pass took. */
static uint64_t stream_checksum(size_t *peak, const struct subject *subject,
                                enum assay_holding holding)
{
    const struct assay_chunks *chunks = &subject->chunks;
    const struct assay_kv kv = {&assay_types[ASSAY_F16], .values = &assay_types[ASSAY_F16]};
    const size_t rows = chunks->count * chunks->context,
                 floats = rows * assay_stream_dim(&subject->model->hparams);
    struct assay_backend *gpu = gpu_for(subject);
    gpu->limits.holding = holding;
    gpu->memory_peak = gpu->memory_used;
    struct assay_pass *pass = assay_pass_open(subject->model, gpu, kv, chunks->context,
                                              (struct assay_exec_options){0}, &error);
    float *stream = scrap(floats, sizeof *stream);
    require(pass && assay_pass_forward(pass, chunks->tokens, 0, chunks->count, NULL, &error) == 0 &&
            assay_pass_export(stream, pass, 0, rows, &error) == 0);
    assay_pass_close(pass);
    for (size_t i = 0; i < floats; i++)
        assert_true(isfinite(stream[i]));
    *peak = gpu->memory_peak - gpu->memory_used;
    return XXH3_64bits(stream, floats * sizeof *stream);
}

static void streamed_experts_give_the_same_bits(void **state)
{
    (void)state;
    size_t mixtures = 0;
    gpu_or_skip(); /* before anything is allocated */
    for (const struct assay_family *family = assay_families(); family->name; family++) {
        if (!is_affordable(family))
            continue;
        struct subject subject;
        subject_open(&subject, family, CHUNKS);
        if (subject.model->hparams.n_experts) {
            size_t held, streamed;
            assert_int_equal(stream_checksum(&held, &subject, ASSAY_STAGE_DECODED),
                             stream_checksum(&streamed, &subject, ASSAY_EXPERTS_STREAMED));
            assert_true(streamed < held);
            mixtures++;
        }
        subject_close(&subject);
    }
    assert_true(mixtures > 0);
}

static struct assay_source *open_partial(const struct assay_source *source)
{
    const struct assay_type **types = scrap(source->tensor_count, sizeof(struct assay_type *));
    for (size_t i = 0; i < source->tensor_count; i++) {
        const struct assay_tensor *tensor = &source->tensors[i];
        if (assay_is_quantizable_in(source, tensor) && !assay_is_uncalibrated(source, tensor) &&
            tensor->cols % 32 == 0)
            types[i] = &assay_types[ASSAY_Q4_0];
    }
    struct assay_source *partial =
        assay_partial_open(source, types, (struct assay_partial_place){.folder = "."}, &error);
    require(partial != NULL);
    return partial;
}

/* Of all tensors, after the work. */
static uint64_t encoded_checksum(const struct assay_layer_work *work,
                                 const struct assay_chunks *chunks)
{
    struct assay_source *partial = open_partial(work->model->source);
    const struct assay_gptq_context gptq = {work->model, work->main_thread, &partial,
                                            .partial_count = 1};
    if (work->partial_passes)
        require(assay_gptaq(&gptq, chunks, work->activations, &error) == 0);
    else
        require(assay_gptq(&gptq, chunks, &error) == 0);
    uint64_t checksum = 0;
    for (size_t i = 0; i < partial->tensor_count; i++) {
        const struct assay_tensor *tensor = &partial->tensors[i];
        void *bytes = scrap(tensor->bytes, 1);
        require(partial->read(partial, tensor, bytes, 0, tensor->rows, &error) == 0);
        checksum = XXH3_64bits_withSeed(bytes, tensor->bytes, checksum);
    }
    assay_source_close(partial);
    return checksum;
}

static void set_the_least_limit(const struct assay_layer_work *work)
{
    struct assay_backend *gpu = work->main_thread->backend;
    size_t refused = gpu->memory_used, enough = gpu->memory_limit;
    while (refused + 1 < enough) {
        gpu->memory_limit = refused + (enough - refused) / 2;
        *(assay_layer_work_fits(work) ? &enough : &refused) = gpu->memory_limit;
    }
    gpu->memory_limit = enough;
}

static void compare_with_the_least_limit(const struct assay_layer_work *work,
                                         const struct assay_chunks *chunks)
{
    struct assay_backend *gpu = work->main_thread->backend;
    const size_t limit = gpu->memory_limit;
    const uint64_t expected = encoded_checksum(work, chunks);
    struct assay_layer_savings savings;
    require(assay_fit_layer_work(&savings, work, &error) == 0);
    assert_false(savings.offloads);
    set_the_least_limit(work);
    require(assay_fit_layer_work(&savings, work, &error) == 0);
    assert_true(savings.offloads);
    assert_int_equal(encoded_checksum(work, chunks), expected);
    gpu->memory_limit = limit;
}

static void the_least_memory_gives_the_same_bytes(void **state)
{
    struct assay_pool_thread *main_thread = assay_pool_open(gpu_or_skip(), &error);
    require(main_thread && main_thread->algebra->open(&error) == 0);
    for (const struct assay_family *family = assay_families(); family->name; family++) {
        if (!is_affordable(family))
            continue;
        struct subject subject;
        subject_open(&subject, family, CHUNKS);
        gpu_for(&subject);
        struct assay_layer_work work = {subject.model, main_thread, CHUNKS, subject.chunks.context,
                                        .activations = ASSAY_LLAMA_CPU};
        for (; work.partial_passes <= 1; work.partial_passes++)
            compare_with_the_least_limit(&work, &subject.chunks);
        subject_close(&subject);
        free_scraps(state);
    }
    assay_pool_close(main_thread);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(streamed_experts_give_the_same_bits, free_scraps),
        cmocka_unit_test_teardown(the_least_memory_gives_the_same_bytes, free_scraps),
    };
    if (assay_setting("ASSAY_TEST_QUICK"))
        print_message("skipped: all but two families, since ASSAY_TEST_QUICK is set\n");
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
