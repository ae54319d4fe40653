/* Quantizes a model, and says what that cost. Ctrl-C cancels it, and leaves no half-written file.
 *
 *   cc measure.c $(pkg-config --cflags --libs assay) -o measure
 *   ./measure hf:HuggingFaceTB/SmolLM2-135M-Instruct Q4_0 small.gguf */
#include <assay.h>
#include <signal.h>
#include <stdio.h>

static volatile sig_atomic_t interrupted;

static void on_interrupt(int number)
{
    (void)number;
    interrupted = 1;
}

static int on_progress(void *context, const char *stage, double fraction)
{
    (void)context;
    if (*stage)
        fprintf(stderr, "%3.0f%% %-60.60s\r", 100 * fraction, stage);
    return interrupted;
}

static void on_log(void *context, const char *line)
{
    (void)context;
    fprintf(stderr, "%-65s\n", line);
}

static int quantize_and_measure(struct assay_job *job, const char *model, const char *mix,
                                const char *output)
{
    int status = assay_job_quantize(job, model, mix, output);
    if (status != ASSAY_JOB_PASSED)
        return status;
    const double bits = assay_job_figure(job, "bits_per_weight");

    status = assay_job_measure(job, output, model);
    if (status != ASSAY_JOB_PASSED)
        return status;
    const double ppl = assay_job_figure(job, "ppl"), kld = assay_job_figure(job, "kld_mean");

    /* Any command of the program is one call. */
    status = assay_job_run(job, (const char *[]){"ppl", "--kv", "q8_0", "--", output, NULL});
    if (status != ASSAY_JOB_PASSED)
        return status;
    fprintf(stderr, "%65s\r", "");
    printf("%.2f bits per weight, mean KLD %.6f\n", bits, kld);
    printf("perplexity %.4f, or %.4f with a q8_0 KV cache\n", ppl, assay_job_figure(job, "ppl"));
    return ASSAY_JOB_PASSED;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fprintf(stderr, "usage: measure MODEL MIX OUT.gguf (libassay %s)\n", assay_version());
        return ASSAY_JOB_BAD_INPUT;
    }
    struct assay_job *job = assay_job_new();
    if (!job)
        return ASSAY_JOB_MACHINE_FAILED;
    assay_job_set(job, "text", "sample");
    assay_job_set(job, "chunks", "2");
    assay_job_on_log(job, on_log, NULL);
    assay_job_on_progress(job, on_progress, NULL);
    signal(SIGINT, on_interrupt);

    const int status = quantize_and_measure(job, argv[1], argv[2], argv[3]);
    if (status != ASSAY_JOB_PASSED)
        fprintf(stderr, "\nmeasure: %s\n", assay_job_error(job));
    assay_job_free(job);
    return status;
}
