#include "quantize/gptq/group.h"

#include "quantize/facts.h"
#include "quantize/gptq/partial_model.h"
#include "quantize/gptq/rounding.h"

enum {
    STRIP_WEIGHTS = 16 << 20 /* at most */
};

static size_t index_of(const struct assay_gptq_context *gptq, const struct assay_tensor *tensor)
{
    return (size_t)(tensor - gptq->model->source->tensors);
}

static const struct assay_type *type_in(const struct assay_gptq_context *gptq, size_t partial,
                                        const struct assay_tensor *tensor)
{
    return assay_partial_type(gptq->partials[partial], index_of(gptq, tensor));
}

bool assay_is_encoded(const struct assay_gptq_context *gptq, const struct assay_tensor *tensor)
{
    if (!gptq->partials)
        return tensor && assay_is_quantizable(tensor);
    for (size_t p = 0; tensor && p < gptq->partial_count; p++)
        if (type_in(gptq, p, tensor))
            return true;
    return false;
}

bool assay_next_group(struct assay_group *group, enum assay_role *role,
                      const struct assay_gptq_context *gptq, const struct assay_stage *stage)
{
    const struct assay_hadamard *hadamard = &gptq->model->hadamard;
    *group = (struct assay_group){.stage = stage};
    for (; *role < ASSAY_ROLE_LIMIT && group->count < ASSAY_MAX_READERS; ++*role) {
        /* An MTP layer's table is the model's, or else has nothing to be encoded against. */
        if (*role == ASSAY_MTP_EMBD || !assay_is_encoded(gptq, stage->weights[*role]) ||
            assay_mtp_head_shares(gptq->model, stage, *role))
            continue;
        const enum assay_role first = group->roles[0], read = assay_role_read(stage, *role);
        if (group->count && (!read || read != assay_role_read(stage, first) ||
                             assay_roles[*role].stack != assay_roles[first].stack ||
                             assay_is_rotated(hadamard, stage->weights[*role]) !=
                                 assay_is_rotated(hadamard, group->tensors[0])))
            break;
        group->roles[group->count] = *role;
        group->tensors[group->count++] = stage->weights[*role];
    }
    return group->count > 0;
}

static size_t matrices_in(const struct assay_group *group, const struct assay_gptq_context *gptq)
{
    return assay_hparams_dim(&gptq->model->hparams, assay_roles[group->roles[0]].stack, 0);
}

/* A down projection has an input for each pick, which would save little. */
static bool keeps_inputs(const struct assay_group *group, const struct assay_gptq_context *gptq)
{
    const enum assay_role role = group->roles[0];
    return assay_roles[role].stack == ASSAY_EXPERTS && role != ASSAY_FFN_DOWN_EXPERTS &&
           gptq->kept_tokens &&
           gptq->kept_tokens < (matrices_in(group, gptq) - 1) * group->tensors[0]->cols;
}

/* A kept token has a routing too, and each thread sums one expert's Hessian. */
static size_t hessian_bytes(const struct assay_group *group, const struct assay_gptq_context *gptq)
{
    const size_t cols = group->tensors[0]->cols;
    if (!keeps_inputs(group, gptq))
        return assay_hessian_bytes(cols, matrices_in(group, gptq));
    return gptq->kept_tokens * (cols + 2 * gptq->model->hparams.n_experts_used) * sizeof(float) +
           (2 + ASSAY_GPU_THREADS) * assay_hessian_bytes(cols, 1);
}

size_t assay_encoding_bytes(const struct assay_gptq_context *gptq, size_t partial_passes)
{
    const struct assay_model *model = gptq->model;
    size_t sums = 0, widest = 0, widest_stack = 0, largest = 0, longest = 0, refitted = 0;
    for (size_t layer = 0; layer < assay_calibrated_layers(model); layer++) {
        struct assay_group group;
        size_t own = 0;
        for (enum assay_role role = 0;
             assay_next_group(&group, &role, gptq, &model->layers[layer]);) {
            const size_t cols = group.tensors[0]->cols, matrices = matrices_in(&group, gptq);
            size_t *side = matrices > 1 ? &widest_stack : &widest;
            *side = assay_max(*side, cols);
            own += hessian_bytes(&group, gptq);
            for (size_t i = 0; i < group.count; i++) {
                const size_t rows = group.tensors[i]->rows / matrices;
                largest = assay_max(largest, rows * cols);
                longest = assay_max(longest, assay_max(rows, cols));
                if (assay_roles[group.roles[i]].writes)
                    refitted = assay_max(refitted, matrices * rows * cols);
            }
        }
        sums = assay_max(sums, own);
    }
    const size_t tile = gptq->main_thread->backend->best.tile_rows * longest,
                 floats = widest * widest + 3 * tile / 2 + (partial_passes ? 2 * tile : 0) +
                          partial_passes * refitted,
                 each = widest_stack * widest_stack + 2 * assay_min(largest, STRIP_WEIGHTS);
    return assay_max(partial_passes, 1) * sums +
           (floats + ASSAY_GPU_THREADS * each) * sizeof(float);
}

size_t assay_rounding_bytes(const struct assay_tensor *tensor)
{
    const size_t factors = tensor->rows > tensor->ne[1] ? ASSAY_GPU_THREADS : 1,
                 strip = assay_min(tensor->ne[1] * tensor->cols, STRIP_WEIGHTS);
    return (factors * tensor->cols * tensor->cols + 2 * strip * ASSAY_GPU_THREADS) * sizeof(float);
}

int assay_group_open(struct assay_group *group, const struct assay_gptq_context *gptq,
                     size_t context, struct assay_error *err)
{
    if (keeps_inputs(group, gptq))
        return assay_hessian_open_keeping(&group->hessian, gptq->main_thread,
                                          group->tensors[0]->cols, matrices_in(group, gptq), err);
    const bool attended = assay_reads_attention_input(group->roles[0]);
    return assay_hessian_open(&group->hessian, gptq->main_thread, group->tensors[0]->cols,
                              matrices_in(group, gptq), attended ? context : 0, err);
}

void assay_group_free(struct assay_group *group)
{
    if (group->hessian.main_thread) {
        assay_area_release(&group->residual_memory, group->hessian.main_thread->backend);
        assay_area_release(&group->factor_memory, group->hessian.main_thread->backend);
    }
    assay_hessian_free(&group->hessian);
    *group = (struct assay_group){0};
}

/* Some rows of one matrix, to be encoded in one type. */
struct strip {
    const struct assay_gptq_context *gptq;
    const struct assay_type *type; /* which several partial models may want */
    const struct assay_matrix_info *info;
    struct assay_matrix residual_sums;
    size_t row, rows;
};

static int save_blocks(const struct strip *job, struct assay_pool_thread *thread, size_t first,
                       size_t rows, struct assay_error *err)
{
    const struct assay_gptq_context *gptq = job->gptq;
    const struct assay_tensor *tensor = job->info->tensor;
    const size_t bytes = assay_row_bytes(job->type, rows * tensor->cols);
    void *host = assay_alloc(bytes, 1, err);
    if (!host)
        return -1;
    int status = -1;
    if (thread->backend->download(thread->backend, host, thread->blocks.data, bytes, err) != 0)
        goto done;
    for (size_t p = 0; p < gptq->partial_count; p++)
        if (type_in(gptq, p, tensor) == job->type &&
            assay_partial_write(gptq->partials[p], index_of(gptq, tensor), host, first, rows,
                                err) != 0)
            goto done;
    status = 0;
done:
    free(host);
    return status;
}

static int encode_strip(void *context, size_t index, struct assay_pool_thread *thread,
                        struct assay_error *err)
{
    const struct strip *job = (const struct strip *)context + index;
    const struct assay_matrix_info *info = job->info;
    const struct assay_tensor *tensor = info->tensor;
    const size_t count = job->rows, first = info->matrix * info->rows + job->row;
    struct assay_view values;
    if (assay_thread_read(&values, thread, job->gptq->model->source, tensor, first, count, err) !=
        0)
        return -1;
    struct assay_rows rows = {.tensor = tensor,
                              .types = &job->type,
                              .type_count = 1,
                              .w = assay_matrix_at(values.data, count, tensor->cols),
                              .factor = info->factor};
    rows.w.stride = values.stride / sizeof(float);
    if (job->residual_sums.data) {
        rows.shift = assay_matrix_part(job->residual_sums, first, 0, count, tensor->cols);
        if (assay_factor_solve(thread, rows.shift, info->factor, err) != 0)
            return -1;
    }
    double loss;
    if (assay_round_rows(&loss, thread, &rows, err) != 0)
        return -1;
    return save_blocks(job, thread, first, count, err);
}

static void list_strips(struct assay_buffer *strips, const struct assay_gptq_context *gptq,
                        const struct assay_matrix_info *info, struct assay_matrix residual_sums)
{
    const size_t rows = assay_min(gptq->main_thread->algebra->strip_rows,
                                  assay_ceil_div(STRIP_WEIGHTS, info->tensor->cols));
    bool listed[ASSAY_TYPE_LIMIT] = {0};
    for (size_t p = 0; p < gptq->partial_count; p++) {
        const struct assay_type *type = type_in(gptq, p, info->tensor);
        if (!type || listed[type->id])
            continue;
        listed[type->id] = true;
        for (size_t row = 0; row < info->rows; row += rows) {
            const struct strip strip = {gptq,          type, info,
                                        residual_sums, row,  assay_min(rows, info->rows - row)};
            assay_buffer_append(strips, &strip, sizeof strip);
        }
    }
}

/* The matrix of one number in each of a group's tensors. */
struct matrices {
    struct assay_gptq_context gptq;
    struct assay_factor factor; /* in the `factor` of the thread that prepared them */
    struct assay_matrix_info infos[ASSAY_MAX_GROUP];
};

/* Factors their Hessian, and lists their strips. */
static int prepare(struct matrices *job, struct assay_buffer *strips,
                   const struct assay_group *group, size_t matrix, struct assay_pool_thread *thread,
                   struct assay_error *err)
{
    const struct assay_hessian *hessian = &group->hessian;
    const bool looked_up = strcmp(group->tensors[0]->name, "token_embd.weight") == 0;
    int status;
    if (hessian->matrices)
        status = assay_hessian_factor(&job->factor, thread, hessian, matrix, looked_up, err);
    else
        status = assay_factor_identity(&job->factor, thread, group->tensors[0]->cols, err);
    if (status != 0)
        return assay_fail_in(err, group->tensors[0]->name);
    for (size_t i = 0; i < group->count; i++) {
        job->infos[i] = (struct assay_matrix_info){
            group->tensors[i], matrix, group->tensors[i]->rows / assay_max(hessian->matrices, 1),
            &job->factor, hessian};
        list_strips(strips, &job->gptq, &job->infos[i], group->residual_sums);
    }
    return assay_buffer_check(strips, err);
}

/* A strip takes a GPU about as long alone as beside others, so all are listed together. */
static int encode_strips(const struct assay_buffer *strips, struct assay_pool_thread *thread,
                         struct assay_error *err)
{
    return assay_pool_for_each(thread, encode_strip, strips->data,
                               strips->size / sizeof(struct strip), err);
}

struct group_job {
    const struct assay_group *group;
    const struct assay_gptq_context *gptq;
};

static int encode_matrices(void *context, size_t matrix, struct assay_pool_thread *thread,
                           struct assay_error *err)
{
    const struct assay_group *group = ((const struct group_job *)context)->group;
    const struct assay_gptq_context *gptq = ((const struct group_job *)context)->gptq;
    struct matrices job = {.gptq = *gptq};
    struct assay_buffer strips = {0};
    int status = prepare(&job, &strips, group, matrix, thread, err);
    if (status == 0)
        status = encode_strips(&strips, thread, err);
    assay_buffer_free(&strips);
    for (size_t i = 0; status == 0 && gptq->watch && i < group->count; i++)
        status = gptq->watch(gptq->watcher, thread, &job.infos[i], err);
    return status;
}

static void show(const struct assay_group *group, const struct assay_gptq_context *gptq)
{
    for (size_t p = 0; p < gptq->partial_count; p++)
        for (size_t i = 0; i < group->count; i++)
            assay_partial_show(gptq->partials[p], index_of(gptq, group->tensors[i]), true);
}

int assay_group_encode(struct assay_group *group, const struct assay_gptq_context *gptq,
                       struct assay_error *err)
{
    struct group_job job = {group, gptq};
    if (assay_hessian_close(&group->hessian, err) != 0)
        return -1;
    /* Threads share the experts of a stack, or else the rows of one matrix. */
    int status;
    if (group->hessian.matrices > 1)
        status = assay_pool_for_each(gptq->main_thread, encode_matrices, &job,
                                     group->hessian.matrices, err);
    else
        status = encode_matrices(&job, 0, gptq->main_thread, err);
    if (status != 0)
        return -1;
    show(group, gptq);
    return 0;
}

/* The group takes over the factor's memory, and its Hessian makes way for the next factor. */
static int prepare_beside_others(struct matrices *job, struct assay_buffer *strips,
                                 struct assay_group *group, struct assay_error *err)
{
    struct assay_pool_thread *main_thread = job->gptq.main_thread;
    if (prepare(job, strips, group, 0, main_thread, err) != 0)
        return -1;
    group->factor_memory = main_thread->factor;
    main_thread->factor = (struct assay_area){0};
    assay_area_release(&group->hessian.memory, main_thread->backend);
    return 0;
}

/* The experts of one stack are enough to keep the threads busy. */
int assay_groups_encode(struct assay_group *groups, const struct assay_gptq_context *gptq,
                        struct assay_error *err)
{
    struct matrices *jobs = assay_alloc(gptq->partial_count, sizeof *jobs, err);
    if (!jobs)
        return -1;
    struct assay_buffer strips = {0};
    int status = 0;
    for (size_t p = 0; status == 0 && p < gptq->partial_count; p++) {
        jobs[p].gptq = assay_one_partial(gptq, p);
        if (groups[p].hessian.matrices > 1)
            status = assay_group_encode(&groups[p], &jobs[p].gptq, err);
        else if (groups[p].hessian.matrices)
            status = prepare_beside_others(&jobs[p], &strips, &groups[p], err);
    }
    if (status == 0)
        status = encode_strips(&strips, gptq->main_thread, err);
    for (size_t p = 0; status == 0 && p < gptq->partial_count; p++)
        show(&groups[p], &jobs[p].gptq);
    assay_buffer_free(&strips);
    free(jobs);
    return status;
}
