/* The functions of group.h that encode: they factor a Hessian, and round strips of rows on the
 * pool's threads. */
#include "quantize/gptq/group.h"
#include "quantize/gptq/rounding.h"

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
        if (assay_type_in(gptq, p, tensor) == job->type &&
            assay_partial_write(gptq->partials[p], assay_index_in(gptq, tensor), host, first, rows,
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
                                  assay_ceil_div(ASSAY_STRIP_WEIGHTS, info->tensor->cols));
    bool listed[ASSAY_TYPE_LIMIT] = {0};
    for (size_t p = 0; p < gptq->partial_count; p++) {
        const struct assay_type *type = assay_type_in(gptq, p, info->tensor);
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
    struct assay_factor factor; /* in the `factor` of the thread that made it */
    struct assay_matrix_info infos[ASSAY_MAX_GROUP];
};

static int factor(struct matrices *job, const struct assay_group *group, size_t matrix,
                  struct assay_pool_thread *thread, struct assay_error *err)
{
    const struct assay_hessian *hessian = &group->hessian;
    const bool looked_up = strcmp(group->tensors[0]->name, "token_embd.weight") == 0;
    int status;
    if (hessian->matrices)
        status = assay_hessian_factor(&job->factor, thread, hessian, matrix, looked_up, err);
    else
        status = assay_factor_identity(&job->factor, thread, group->tensors[0]->cols, err);
    return status == 0 ? 0 : assay_fail_in(err, group->tensors[0]->name);
}

static void list_group_strips(struct assay_buffer *strips, struct matrices *job,
                              const struct assay_group *group, size_t matrix)
{
    const struct assay_hessian *hessian = &group->hessian;
    for (size_t i = 0; i < group->count; i++) {
        job->infos[i] = (struct assay_matrix_info){
            group->tensors[i], matrix, group->tensors[i]->rows / assay_max(hessian->matrices, 1),
            &job->factor, hessian};
        list_strips(strips, &job->gptq, &job->infos[i], group->residual_sums);
    }
}

/* One strip leaves a GPU idle between its kernels, so all are listed together. */
static int encode_strips(const struct assay_buffer *strips, struct assay_pool_thread *thread,
                         struct assay_error *err)
{
    if (assay_buffer_check(strips, err) != 0)
        return -1;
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
    if (factor(&job, group, matrix, thread, err) != 0)
        return -1;
    list_group_strips(&strips, &job, group, matrix);
    int status = encode_strips(&strips, thread, err);
    assay_buffer_free(&strips);
    for (size_t i = 0; status == 0 && gptq->watch && i < group->count; i++)
        status = gptq->watch(gptq->watcher, thread, &job.infos[i], err);
    return status;
}

static void show(const struct assay_group *group, const struct assay_gptq_context *gptq)
{
    for (size_t p = 0; p < gptq->partial_count; p++)
        for (size_t i = 0; i < group->count; i++)
            assay_partial_show(gptq->partials[p], assay_index_in(gptq, group->tensors[i]), true);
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

/* The work on one group, of each partial model. */
struct side_by_side {
    struct assay_group *groups;
    struct matrices *jobs;
};

static void swap_areas(struct assay_area *a, struct assay_area *b)
{
    const struct assay_area first = *a;
    *a = *b;
    *b = first;
}

/* The factor is made in the group's own memory, since the thread goes on to other work. */
static int factor_group(void *context, size_t partial, struct assay_pool_thread *thread,
                        struct assay_error *err)
{
    const struct side_by_side *all = context;
    struct assay_group *group = &all->groups[partial];
    if (group->hessian.matrices != 1)
        return 0;
    swap_areas(&thread->factor, &group->factor_memory);
    const int status = factor(&all->jobs[partial], group, 0, thread, err);
    swap_areas(&thread->factor, &group->factor_memory);
    return status;
}

/* Factoring is a chain of small kernels, so several Hessians take little longer than one. */
static int factor_groups(struct side_by_side *all, const struct assay_gptq_context *gptq,
                         struct assay_error *err)
{
    for (struct assay_group *group = all->groups; group < all->groups + gptq->partial_count;
         group++)
        if (group->hessian.matrices == 1 &&
            assay_area_reserve(&group->factor_memory, gptq->main_thread->backend,
                               assay_factor_bytes(group->tensors[0]->cols), err) != 0)
            return -1;
    if (gptq->partial_count == 1)
        return factor_group(all, 0, gptq->main_thread, err);
    return assay_pool_for_each(gptq->main_thread, factor_group, all, gptq->partial_count, err);
}

/* The experts of one stack are enough to keep the threads busy. */
int assay_groups_encode(struct assay_group *groups, const struct assay_gptq_context *gptq,
                        struct assay_error *err)
{
    struct matrices *jobs = assay_alloc(gptq->partial_count, sizeof *jobs, err);
    if (!jobs)
        return -1;
    for (size_t p = 0; p < gptq->partial_count; p++)
        jobs[p].gptq = assay_one_partial(gptq, p);
    struct assay_buffer strips = {0};
    int status = factor_groups(&(struct side_by_side){groups, jobs}, gptq, err);
    for (size_t p = 0; status == 0 && p < gptq->partial_count; p++) {
        if (groups[p].hessian.matrices > 1) {
            status = assay_group_encode(&groups[p], &jobs[p].gptq, err);
        } else if (groups[p].hessian.matrices) {
            assay_area_release(&groups[p].hessian.memory, gptq->main_thread->backend);
            list_group_strips(&strips, &jobs[p], &groups[p], 0);
        }
    }
    if (status == 0)
        status = encode_strips(&strips, gptq->main_thread, err);
    for (size_t p = 0; status == 0 && p < gptq->partial_count; p++)
        show(&groups[p], &jobs[p].gptq);
    assay_buffer_free(&strips);
    free(jobs);
    return status;
}
