#include "run/estimate.h"

#include <math.h>
#include <omp.h>

#include "base/progress.h"
#include "engine/caches.h"
#include "engine/continuations.h"
#include "eval/answers.h"
#include "kernels/area.h"
#include "kernels/device.h"
#include "quantize/allocate/fisher.h"
#include "quantize/distil/schedule.h"
#include "quantize/gptq/gptaq.h"
#include "quantize/own_text.h"
#include "run/checking.h"

/* Each cost is in floating-point operations at the measured speed. */
struct costs {
    double forward;  /* for each operation of a forward pass */
    double hessians; /* for each operation that sums them */
    double algebra;  /* for each fp32 operation of GPTQ */
    double step;     /* for each weight, in one step of sampling */
    double rounding; /* for each weight that is encoded above the fast effort */
    double fast;     /* for each weight that is encoded at the fast effort */
};

static const struct costs cpu_costs = {.forward = 1.1,
                                       .hessians = 1,
                                       .algebra = 1,
                                       .step = 90,
                                       .rounding = 12000,
                                       .fast = 2000},
                          gpu_costs = {.forward = 1.3,
                                       .hessians = 2,
                                       .algebra = 15,
                                       .step = 1800,
                                       .rounding = 2e5,
                                       .fast = 1e5};

static const double disk_bytes_per_second = 0.6e9; /* written, then read for the SHA-256 */

/* Of a check: to start its worker; passes of the CPU for each chunk of the baseline, for the one
 * replay, and for a replay that skips repeated layers; and the cost of a chunk on the GPU, with the
 * plain path in fp32 and in fp16. */
static const double worker_seconds = 2, baseline_passes = 2, replay_passes = 2.5,
                    short_replay_passes = 0.5, plain_path_cost = 18, fp16_path_cost = 6;

/* Operations in a second; NaN if that cannot be measured. A GPU's are its library's, so no kernel
 * of ours runs before its check. */
static double matmul_speed(struct assay_backend *backend)
{
    enum {
        REPEATS = 5
    };
    const bool on_cpu = assay_is_cpu(backend);
    const size_t rows = on_cpu ? 128 : 4096,
                 side = on_cpu ? 256 * assay_min((size_t)omp_get_max_threads(), 8) : 4096;
    struct assay_op op = {.kind = ASSAY_OP_MATMUL,
                          .name = "speed",
                          .out = assay_view_of(backend->matmul_input_type, rows, side),
                          .in = assay_view_of(backend->matmul_input_type, rows, side),
                          .weight = assay_view_of(backend->matmul_input_type, side, side),
                          .scale = 1};
    struct assay_area area = {0};
    struct assay_error ignored;
    if ((!on_cpu && !backend->library_matmul) ||
        assay_area_reserve(&area, backend, (2 * rows + side) * op.in.stride, &ignored) != 0)
        return NAN;
    backend->fill(backend, area.data, 0, area.bytes);
    op.out.data = area.data;
    op.in.data = assay_view_row(&op.out, rows);
    op.weight.data = assay_view_row(&op.in, rows);
    double least = INFINITY;
    for (int i = 0; i < REPEATS; i++) {
        const double started = assay_now();
        if (on_cpu)
            assay_op_run(backend, &op);
        else
            backend->library_matmul(backend, &op, &ignored);
        backend->finish(backend, &ignored);
        least = fmin(least, assay_now() - started);
    }
    assay_area_release(&area, backend);
    return 2 * (double)rows * (double)side * (double)side / least;
}

struct model_ops {
    double weights;
    double token;    /* operations of a forward pass */
    double hessians; /* operations for one token */
    double gptq;     /* operations of GPTQ, for one file */
};

/* Several matrices share an input, and so a Hessian, which is counted for half of them. */
static struct model_ops count_model_ops(const struct assay_model *model)
{
    struct model_ops ops = {0};
    for (size_t i = 1; i < assay_stage_count(model); i++)
        for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++) {
            const struct assay_tensor *tensor = assay_stage_at(model, i)->weights[role];
            if (!tensor || assay_roles[role].form != ASSAY_MATRIX)
                continue;
            const size_t picks = assay_experts_used(model, role);
            const double cols = (double)tensor->cols, weights = (double)tensor->rows * cols,
                         used = picks ? (double)picks : 1;
            ops.weights += weights;
            ops.token += 2 * weights * (picks ? used / (double)tensor->ne[2] : 1);
            ops.hessians += used * cols * cols * (tensor->cols > tensor->ne[1] ? 1 : 0.5);
            ops.gptq += weights * cols;
        }
    return ops;
}

static double sampling_operations(const struct assay_quantize_job *quantize_job,
                                  struct model_ops ops, const struct costs *costs)
{
    const size_t chunks = assay_calibration_chunk_count(&quantize_job->calibration),
                 context = quantize_job->shared_params.context;
    const double forward = (double)(chunks * context) * ops.token * costs->forward;
    struct assay_decoder_plan plan;
    struct assay_error ignored;
    if (assay_plan_continuations(&plan, quantize_job->calibration.sampled_model,
                                 quantize_job->request.backend, chunks, context, &ignored) != 0 ||
        !plan.sequences)
        return forward * ASSAY_SHORT_PASSAGE * 0.6;
    return forward +
           (double)(assay_ceil_div(chunks, plan.sequences) * context) * ops.weights * costs->step;
}

/* The operations of the passes over the calibration text, and of GPTQ for one file. */
struct calibration_ops {
    double forward, layer_pass, gptq;
};

static struct calibration_ops count_calibration_ops(const struct assay_quantize_job *quantize_job,
                                                    struct model_ops ops, const struct costs *costs)
{
    double tokens = 0;
    if (quantize_job->calibrates)
        tokens = (double)(assay_calibration_chunk_count(&quantize_job->calibration) *
                          quantize_job->shared_params.context);
    const double forward = tokens * ops.token * costs->forward;
    return (struct calibration_ops){.forward = forward,
                                    .layer_pass = forward + tokens * ops.hessians * costs->hessians,
                                    .gptq =
                                        ops.gptq * costs->algebra + ops.weights * costs->rounding};
}

/* The teacher runs once and the student twice, and the backward pass is worth two more. */
static double distilling_operations(const struct assay_quantize_job *quantize_job, double forward)
{
    const size_t chunks = assay_calibration_chunk_count(&quantize_job->calibration),
                 context = quantize_job->shared_params.context;
    if (!assay_is_enough_to_distil(chunks, context))
        return 0;
    const size_t tuned = assay_distilled_chunks(chunks, context, quantize_job->request.backend);
    return 5 * forward * (double)tuned / (double)chunks;
}

/* Of the work that each file needs for itself. */
static double encoding_operations(const struct assay_run_state *run, struct model_ops ops,
                                  const struct costs *costs)
{
    const struct calibration_ops each = count_calibration_ops(&run->quantize_job, ops, costs);
    const struct assay_quantize_job *job = &run->quantize_job;
    const bool with_gptaq =
        job->calibrates &&
        assay_wants_gptaq(&job->shared_params, job->calibration.model, job->request.backend);
    double operations = 0;
    for (size_t i = 0; i < run->job->file_count; i++) {
        if (!assay_is_unmade(&run->files[i]))
            continue;
        const enum assay_effort effort = run->files[i].output->params.effort;
        if (effort == ASSAY_FAST)
            operations += ops.weights * costs->fast;
        else
            operations += each.gptq + (with_gptaq ? 1.5 * each.layer_pass + 3 * each.forward : 0);
        if (effort == ASSAY_BEST)
            operations += distilling_operations(job, each.forward);
    }
    if (assay_run_needs_calibration(run) && job->shared_params.effort == ASSAY_NORMAL &&
        !with_gptaq)
        operations += each.layer_pass; /* one pass serves all the files of a process */
    return operations;
}

static bool has_unmade_size(const struct assay_run_state *run)
{
    for (size_t i = 0; i < run->job->file_count; i++)
        if (assay_is_unmade(&run->files[i]) && assay_is_sized(run->files[i].output->params.recipe))
            return true;
    return false;
}

/* Of the work that the calibrated files share. */
static double preparing_operations(const struct assay_run_state *run, struct model_ops ops,
                                   const struct costs *costs)
{
    const struct assay_quantize_job *quantize_job = &run->quantize_job;
    const struct calibration_ops each = count_calibration_ops(quantize_job, ops, costs);
    double operations = 0;
    /* Each matrix is tried in every type. Then a few pieces go forward twice and backward once. */
    const double priced_tokens =
        4.0 * ASSAY_FISHER_DRAWS * (double)assay_fisher_pieces(quantize_job->request.backend) *
        (double)assay_min(ASSAY_FISHER_PIECE_TOKENS, quantize_job->shared_params.context);
    if (has_unmade_size(run))
        operations += each.layer_pass + each.gptq + priced_tokens * ops.token * costs->forward;
    if (run->imatrix)
        return operations;
    if (assay_samples_own_text(&quantize_job->shared_params))
        operations += sampling_operations(quantize_job, ops, costs);
    return operations + each.forward;
}

/* Of the checks of the GPU: one for each of `measurements`, and one before calibrating. */
static double checking_seconds(const struct assay_run_state *run, struct model_ops ops,
                               double measurements, double speed, double cpu_speed)
{
    const struct assay_run_job *job = run->job;
    const double chunk = (double)job->chunks->context * ops.token;
    const double text = (double)job->chunks->count * chunk;
    const double cpu_passes =
        baseline_passes * (double)assay_min(job->baseline, job->chunks->count) + replay_passes;
    const size_t dropping = assay_dropping_context(&job->model->hparams, job->chunks->context);
    const double token_on_cpu = (baseline_passes + replay_passes) * ops.token / cpu_speed,
                 brief_token = (baseline_passes + short_replay_passes) * ops.token / cpu_speed;
    double full = cpu_passes * chunk / cpu_speed +
                  (job->checks_all_in_full ? plain_path_cost : fp16_path_cost) * text / speed;
    if (dropping <= job->chunks->count * job->chunks->context)
        full += (double)dropping * token_on_cpu;
    const double brief = (double)assay_brief_check_context(job) * brief_token;
    const double in_full =
        job->checks_all_in_full ? measurements : fmin(measurements, (double)job->cache_count);
    double seconds =
        measurements * worker_seconds + in_full * full + (measurements - in_full) * brief;
    if (assay_run_needs_calibration(run)) {
        const struct assay_quantize_params *params = &run->quantize_job.shared_params;
        seconds += worker_seconds + (double)(params->context + params->joined_context) *
                                        (job->checks_all_in_full ? token_on_cpu : brief_token);
    }
    return seconds;
}

/* Of the texts after the first, on which the original runs again for each file. */
static double later_text_operations(const struct assay_run_state *run, size_t measured_files,
                                    struct model_ops ops, const struct costs *costs)
{
    const struct assay_run_job *job = run->job;
    const size_t prompts = assay_example_count(&run->chat.prompts),
                 chat = assay_tokens_in(&run->chat.prompts.tokens).count +
                        prompts * ASSAY_ANSWER_TOKENS;
    size_t tokens = chat;
    for (size_t i = 0; i < job->later_text_count; i++)
        tokens += job->later_texts[i].chunks.count * job->later_texts[i].chunks.context;
    const double forward = (double)(measured_files * (1 + job->cache_count) * tokens + chat) *
                           ops.token * costs->forward;
    return forward + (prompts ? (double)chat / (double)prompts * ops.weights * costs->step : 0);
}

static double writing_seconds(const struct assay_run_state *run)
{
    double bytes = 0;
    for (size_t i = 0; i < run->job->file_count; i++)
        if (assay_is_unmade(&run->files[i]))
            bytes += (double)assay_planned_bytes(run->files[i].output);
    return bytes / disk_bytes_per_second;
}

static double measure_cpu_speed(void)
{
    struct assay_error ignored;
    struct assay_backend *cpu = assay_device_open("cpu", &ignored);
    const double speed = cpu ? matmul_speed(cpu) : NAN;
    assay_backend_close(cpu);
    return speed;
}

static double estimate_seconds(const struct assay_run_state *run, size_t measured_files)
{
    const struct assay_run_job *job = run->job;
    const double cpu_speed = measure_cpu_speed();
    const double gpu_speed = assay_is_cpu(job->backend) ? NAN : matmul_speed(job->backend);
    const double speed = isnan(gpu_speed) ? cpu_speed : gpu_speed;
    const struct costs *costs = isnan(gpu_speed) ? &cpu_costs : &gpu_costs;
    const struct model_ops ops = count_model_ops(job->model);
    const double measurements = (double)(measured_files * job->cache_count);
    const double imitated = (double)assay_imitated_chunks(job) / (double)job->chunks->count,
                 passes = 1 + measurements * (1 + (assay_imitates_llama(job) ? imitated : 0));
    const double text = (double)(job->chunks->count * job->chunks->context) * ops.token;

    double seconds = passes * text * costs->forward / speed;
    seconds += later_text_operations(run, measured_files, ops, costs) / speed;
    if (job->stage != ASSAY_MAKE && assay_run_needs_calibration(run))
        seconds += preparing_operations(run, ops, costs) / speed;
    if (job->stage != ASSAY_PREPARE)
        seconds += encoding_operations(run, ops, costs) / speed + writing_seconds(run);
    if (!job->no_check)
        seconds += checking_seconds(run, ops, measurements, speed, cpu_speed);
    return seconds;
}

double assay_run_estimate(const struct assay_run_state *run)
{
    size_t measured_files = 0;
    bool has_work = false;
    for (const struct assay_run_file *file = run->files; file < run->files + run->file_count;
         file++) {
        has_work |= assay_is_unmeasured(file);
        measured_files += assay_is_measured_here(run, file);
    }
    if (has_work && run->job->params.engine) /* a build's speed is not known */
        return NAN;
    return has_work ? estimate_seconds(run, measured_files) : 0;
}

const char *assay_format_estimate(char out[48], double seconds)
{
    if (seconds < 45)
        snprintf(out, 48, "less than a minute");
    else if (seconds < 90)
        snprintf(out, 48, "about a minute");
    else if (seconds < 100 * 60)
        snprintf(out, 48, "about %.0f minutes", seconds / 60);
    else
        snprintf(out, 48, "about %.1f hours", seconds / 3600);
    return out;
}

void assay_run_note_estimate(const struct assay_run_state *run)
{
    char time[48];
    const double seconds = assay_run_estimate(run);
    if (seconds > 0 && isfinite(seconds))
        assay_note("this %s will take %s%s", run->job->stage == ASSAY_WHOLE_RUN ? "job" : "task",
                   assay_format_estimate(time, seconds),
                   seconds < 100 * 60 ? "" : "; --chunks and --calib-chunks shorten it");
}
