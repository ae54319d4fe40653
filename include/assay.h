/* libassay: the commands of the assay program, called from C, C++ or any language that can call C.
 *
 *     struct assay_job *job = assay_job_new();
 *     if (assay_job_quantize(job, "model.gguf", "Q4_K_M", "small.gguf") == 0 &&
 *         assay_job_measure(job, "small.gguf", "model.gguf") == 0)
 *         printf("KLD %g\n", assay_job_figure(job, "kld_mean"));
 *     else
 *         puts(assay_job_error(job));
 *     assay_job_free(job);
 *
 * Any other command is one call with the program's own arguments, and gives the program's own JSON:
 *
 *     const char *words[] = {"kld", "model.gguf", "--kv", "q8_0,q4_0", NULL};
 *     if (assay_job_run(job, words) == ASSAY_JOB_PASSED)
 *         puts(assay_job_json(job));
 *
 * Build with `pkg-config --cflags --libs assay`. docs/library.md has more examples.
 *
 * A model is a GGUF file, a checkpoint folder, or hf:OWNER/NAME[@REVISION]. The library never exits
 * and prints nothing to stdout, and a file that it writes appears whole or not at all. A job is for
 * one thread at a time. A command uses OpenMP's threads, and a process runs one command at a time:
 * a call from another thread waits for its turn. */
#ifndef ASSAY_H
#define ASSAY_H

#ifdef __cplusplus
extern "C" {
#endif

/* What every function that returns int returns. The first four are the program's exit codes. */
enum assay_job_status {
    ASSAY_JOB_PASSED = 0,
    ASSAY_JOB_CHECK_FAILED = 1,   /* a check or a gate failed, or a figure is not finite */
    ASSAY_JOB_BAD_INPUT = 2,      /* an option, a file or a model was refused */
    ASSAY_JOB_MACHINE_FAILED = 3, /* no GPU, no memory, a full disk, a lost connection */
    ASSAY_JOB_CANCELLED = 4       /* by the progress callback */
};

/* ---- Jobs ---- */

/* Some settings and callbacks, and the outcome of the last call. */
struct assay_job;

/* NULL if memory ran out. */
struct assay_job *assay_job_new(void);

/* Takes NULL too. */
void assay_job_free(struct assay_job *job);

/* ---- Quantizing and measuring ---- */

/* Writes `model` in a mix such as "Q4_K_M", or "F16" to convert it, to the file `output`. The
 * result is that of `assay quantize`, and has `bytes` and `bits_per_weight`. */
int assay_job_quantize(struct assay_job *job, const char *model, const char *mix,
                       const char *output);

/* The result has `ppl` and `ppl_se`. Unless `base` is NULL, it also has the figures against that
 * model: `kld_mean`, `kld_p99`, `same_top` and the rest of a candidate of `assay kld`. */
int assay_job_measure(struct assay_job *job, const char *model, const char *base);

/* ---- Results ---- */

/* A number at the top level of the last result; NaN if it has none of that name. */
double assay_job_figure(const struct assay_job *job, const char *name);

/* The last result as JSON, or NULL if there is none. A command that fails may still have one, as a
 * failed check does. It lasts until the job's next command. */
const char *assay_job_json(struct assay_job *job);

/* One line that says why the last call failed; empty if it did not. */
const char *assay_job_error(const struct assay_job *job);

/* ---- Options ---- */

/* Sets the program's flag of that name, without its dashes, for every later command that takes the
 * flag: "device", "ctx", "text", "chunks", "kv", "calib", "imatrix", "effort", "threads" and all
 * the others of `assay COMMAND --help`. A NULL value restores the default. A flag without a value,
 * such as "force", takes true, yes, on or 1, or false, no, off or 0, in any letter case.
 *
 * The value is checked now; only files and devices are not looked for until a command uses them. A
 * value that is refused stays set, so that those commands fail too, and do not run with another. */
int assay_job_set(struct assay_job *job, const char *name, const char *value);

/* ---- Every command ---- */

/* Runs what would follow `assay` on a command line: a command's name and its arguments, ended by
 * NULL. A flag among them replaces the job's setting of that name. The result is what the program
 * gives with --json.
 *
 * `check`, `selftest` and `run` start worker processes, which are the assay program that is
 * installed with this library. */
int assay_job_run(struct assay_job *job, const char *const *words);

/* ---- Callbacks ----
 *
 * Without them, notes and progress go to stderr; NULL restores that. They are called one at a time,
 * but from any of the command's threads, and must not start a command. `context` is passed through.
 * The strings last only until the callback returns. */

/* `line` is one note, in UTF-8 and without a newline. */
typedef void assay_log_callback(void *context, const char *line);

void assay_job_on_log(struct assay_job *job, assay_log_callback *callback, void *context);

/* `stage` names the work in hand, such as "writing small.gguf", and `fraction` is how much of it is
 * done, from 0 to 1. A command has several stages, and `stage` is empty in work that has no
 * measure.
 *
 * Return 0 to go on, or anything else to cancel. The command then returns ASSAY_JOB_CANCELLED, with
 * no result and no further callback. Files that it had finished stay, and no others appear. */
typedef int assay_progress_callback(void *context, const char *stage, double fraction);

void assay_job_on_progress(struct assay_job *job, assay_progress_callback *callback, void *context);

/* ---- Version ---- */

/* That of the library that is loaded, such as "0.2.0". */
const char *assay_version(void);

#ifdef __cplusplus
}
#endif

#endif
