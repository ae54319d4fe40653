/* How long the work that is left will take: its operations are counted, and the devices' speed at a
 * matmul is measured. The constants are fitted to whole runs; docs/batches.md says how near they
 * come. */
#include <math.h>
#include <omp.h>

#include "base/progress.h"
#include "engine/continuations.h"
#include "kernels/area.h"
#include "kernels/device.h"

#include "quantize/calibration.h"
#include "quantize/own_text.h"
#include "run/state.h"

/* Each is in floating-point operations at the measured speed. */
struct costs {
    double forward;  /* for each operation of a forward pass */
    double algebra;  /* for each of the Hessians' and of GPTQ's, which are in fp32 */
    double step;     /* for each weight, in one step of sampling */
    double rounding; /* for each weight that is encoded above the fast effort */
    double fast;     /* and at it */
};

static const struct costs
    cpu_costs = {.forward = 1.1, .algebra = 1, .step = 90, .rounding = 12000, .fast = 2000},
    gpu_costs = {.forward = 1.3, .algebra = 15, .step = 2200, .rounding = 4e6, .fast = 1e5};

static const double disk_bytes_per_second = 0.6e9; /* written, then read for the SHA-256 */

/* Of a check: to start its worker; passes of the CPU for each chunk of the baseline, and for the
 * one replay; and the cost of a chunk on the GPU, most of which is the plain path's. */
static const double worker_seconds = 2, baseline_passes = 2, replay_passes = 2.5,
                    plain_path_cost = 14;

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
    double matrices;
};

/* Several matrices share an input, and so a Hessian, which is counted for half of them. */
static struct model_ops count_model_ops(const struct assay_model *model)
{
    struct model_ops model_ops = {0};
    for (size_t i = 1; i < assay_stage_count(model); i++)
        for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++) {
            const struct assay_tensor *tensor = assay_stage_at(model, i)->weights[role];
            if (!tensor || assay_roles[role].form != ASSAY_MATRIX)
                continue;
            const bool of_experts =
                model->hparams.n_experts && tensor->ne[2] == model->hparams.n_experts;
            const double cols = (double)tensor->cols, weights = (double)tensor->rows * cols,
                         used = of_experts ? (double)model->hparams.n_experts_used : 1;
            model_ops.weights += weights;
            model_ops.token +=
                2 * weights * (of_experts ? used / (double)model->hparams.n_experts : 1);
            model_ops.hessians += used * cols * cols * (tensor->cols > tensor->ne[1] ? 1 : 0.5);
            model_ops.gptq += weights * cols;
            model_ops.matrices++;
        }
    return model_ops;
}

static double sampling_operations(const struct assay_quantize_job *quantize_job,
                                  struct model_ops model_ops, const struct costs *costs)
{
    const size_t chunks = assay_calibration_chunk_count(&quantize_job->calibration),
                 context = quantize_job->shared_params.context;
    const double forward = (double)(chunks * context) * model_ops.token * costs->forward;
    struct assay_decoder_plan plan;
    struct assay_error ignored;
    if (assay_plan_continuations(&plan, quantize_job->calibration.model,
                                 quantize_job->request.backend, chunks, context, &ignored) != 0 ||
        !plan.sequences)
        return forward * ASSAY_SHORT_PASSAGE * 0.6;
    return forward + (double)(assay_ceil_div(chunks, plan.sequences) * context) *
                         model_ops.weights * costs->step;
}

static double quantizing_operations(const struct assay_run_state *run, struct model_ops model_ops,
                                    const struct costs *costs)
{
    const struct assay_quantize_job *quantize_job = &run->quantize_job;
    const double tokens = quantize_job->calibrates
                              ? (double)(assay_calibration_chunk_count(&quantize_job->calibration) *
                                         quantize_job->shared_params.context)
                              : 0,
                 forward = tokens * model_ops.token * costs->forward,
                 layer_pass = forward + tokens * model_ops.hessians * costs->algebra,
                 rounding = model_ops.gptq * costs->algebra + model_ops.weights * costs->rounding;
    double operations = 0;
    bool has_sizes = false;

    for (const struct assay_run_file *file = run->files; file < run->files + quantize_job->count;
         file++) {
        if (!assay_is_unmade(file))
            continue;
        has_sizes |= assay_is_sized(file->output->params.recipe);
        const enum assay_effort effort = file->output->params.effort;

        if (run->job->stage != ASSAY_PREPARE)
            operations += effort == ASSAY_FAST
                              ? model_ops.weights * costs->fast
                              : rounding + (effort == ASSAY_BEST ? 4 * layer_pass : 0);
    }
    if (!assay_run_needs_calibration(run))
        return operations;
    if (run->job->stage != ASSAY_PREPARE && quantize_job->shared_params.effort == ASSAY_NORMAL)
        operations += layer_pass;
    if (run->job->stage == ASSAY_MAKE)
        return operations;
    if (has_sizes) /* each matrix is tried in every type, and in one on 1,024
                                   tokens through the layers after it */
        operations +=
            layer_pass + rounding + model_ops.matrices * 512 * model_ops.token * costs->forward;
    if (!run->imatrix)
        operations += forward + (assay_samples_own_text(&quantize_job->shared_params)
                                     ? sampling_operations(quantize_job, model_ops, costs)
                                     : 0);
    return operations;
}

static double estimate_seconds(const struct assay_run_state *run, size_t measured_files)
{
    const struct assay_run_job *job = run->job;
    struct assay_error ignored;
    struct assay_backend *cpu = assay_device_open("cpu", &ignored);
    const double cpu_speed = cpu ? matmul_speed(cpu) : NAN,
                 gpu_speed = assay_is_cpu(job->backend) ? NAN : matmul_speed(job->backend);
    assay_backend_close(cpu);
    const struct costs *costs = isnan(gpu_speed) ? &cpu_costs : &gpu_costs;
    const struct model_ops model_ops = count_model_ops(job->model);
    const double chunk = (double)job->chunks->context * model_ops.token,
                 measured = (double)(measured_files * job->cache_count),
                 passes = 1 + measured * (job->imitation ? 2 : 1);

    const double speed = isnan(gpu_speed) ? cpu_speed : gpu_speed,
                 text = (double)job->chunks->count * chunk,
                 cpu_passes =
                     baseline_passes * (double)assay_min(job->baseline, job->chunks->count) +
                     replay_passes;

    double seconds =
        (quantizing_operations(run, model_ops, costs) + passes * text * costs->forward) / speed;
    if (!job->no_check)
        seconds += measured * (worker_seconds + cpu_passes * chunk / cpu_speed +
                               plain_path_cost * text / speed);
    if (!job->no_check && assay_run_needs_calibration(run))
        seconds += worker_seconds + (baseline_passes + replay_passes) *
                                        (double)run->quantize_job.shared_params.context *
                                        model_ops.token / cpu_speed;
    for (size_t i = 0; i < job->file_count && job->stage != ASSAY_PREPARE; i++)
        if (assay_is_unmade(&run->files[i]))
            seconds += (double)run->files[i].output->parts.bytes / disk_bytes_per_second;
    return seconds;
}

void assay_run_note_estimate(const struct assay_run_state *run)
{
    size_t measured_files = 0;
    bool has_work = false;
    for (const struct assay_run_file *file = run->files; file < run->files + run->file_count;
         file++) {
        has_work |= assay_is_unmeasured(file);
        measured_files += assay_is_measured_here(run, file);
    }
    const double seconds = has_work ? estimate_seconds(run, measured_files) : NAN;
    const char *subject = run->job->stage == ASSAY_WHOLE_RUN ? "this job" : "this task";
    if (seconds < 45)
        assay_note("%s will take less than a minute", subject);
    else if (seconds < 100 * 60)
        assay_note("%s will take about %.0f minute(s)", subject, seconds / 60);
    else if (isfinite(seconds))
        assay_note("%s will take about %.1f hours; --chunks and --calib-chunks shorten it", subject,
                   seconds / 3600);
}
