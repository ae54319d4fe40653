/* Quantizes a model, and says what that cost.
 *
 *   cc measure.c $(pkg-config --cflags --libs assay) -o measure
 *   ./measure hf:HuggingFaceTB/SmolLM2-135M-Instruct Q4_0 small.gguf */
#include <assay.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: measure MODEL MIX OUT.gguf\n", stderr);
        return 2;
    }
    struct assay_job *job = assay_job_new();
    if (!job)
        return 3;
    assay_job_set(job, "text", "sample");
    assay_job_set(job, "chunks", "2");

    int status = assay_job_quantize(job, argv[1], argv[2], argv[3]);
    if (status == 0) {
        printf("%.2f bits per weight\n", assay_job_figure(job, "bits_per_weight"));
        status = assay_job_measure(job, argv[3], argv[1]);
    }
    if (status == 0)
        printf("perplexity %.4f, mean KLD %.6f\n", assay_job_figure(job, "ppl"),
               assay_job_figure(job, "kld_mean"));
    else
        fprintf(stderr, "measure: %s\n", assay_job_error(job));
    assay_job_free(job);
    return status;
}
