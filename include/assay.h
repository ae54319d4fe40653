/* libassay: quantizes language models to GGUF, and measures what they lost.
 *
 *     struct assay_job *job = assay_job_new();
 *     if (assay_job_quantize(job, "model.gguf", "Q4_K_M", "small.gguf") == 0 &&
 *         assay_job_measure(job, "small.gguf", "model.gguf") == 0)
 *         printf("KLD %g\n", assay_job_figure(job, "kld_mean"));
 *     else
 *         puts(assay_job_error(job));
 *     assay_job_free(job);
 *
 * Build with `pkg-config --cflags --libs assay`.
 *
 * A model is a GGUF file, a checkpoint folder, or hf:OWNER/NAME[@REVISION]. A function that returns
 * int gives one of the program's exit codes: 0 done, 1 a figure is not finite, 2 bad input, 3 the
 * machine failed. Notes and progress go to stderr. Calls use OpenMP's threads, and only one may be
 * under way in a process at a time. */
#ifndef ASSAY_H
#define ASSAY_H

#ifdef __cplusplus
extern "C" {
#endif

/* Some settings, and the outcome of the last call. */
struct assay_job;

/* NULL if memory ran out. */
struct assay_job *assay_job_new(void);

/* Takes NULL too. */
void assay_job_free(struct assay_job *job);

/* Sets what the program's flag of that name does, for all later calls. A NULL value restores the
 * default, which is given here. A value is checked when a call uses it.
 *
 *   both          device (auto), ctx (512)
 *   quantizing    calib, calib-chunks, imatrix, effort, force (false)
 *   measuring     text (wikitext2), chunks (all), kv (f16)
 *
 * `force` is true, yes, on or 1, or false, no, off or 0, in any letter case. */
int assay_job_set(struct assay_job *job, const char *name, const char *value);

/* Writes `model` in a mix such as "Q4_K_M", or "F16" to convert it. `output` is a file, which
 * appears whole or not at all. The result has `bytes` and `bits_per_weight`. */
int assay_job_quantize(struct assay_job *job, const char *model, const char *mix,
                       const char *output);

/* The result has `ppl` and `ppl_se`. Unless `base` is NULL, it also has the figures against that
 * model: `kld_mean`, `kld_p99`, `same_top` and the rest of a candidate of `assay kld`. */
int assay_job_measure(struct assay_job *job, const char *model, const char *base);

/* A number in the last result; NaN if it has none of that name. */
double assay_job_figure(const struct assay_job *job, const char *name);

/* The last result as JSON, or NULL if there is none. It lasts until the next call on the job. */
const char *assay_job_json(struct assay_job *job);

/* One line that says why the last call failed; empty if it did not. */
const char *assay_job_error(const struct assay_job *job);

#ifdef __cplusplus
}
#endif

#endif
