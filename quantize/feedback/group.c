#include "quantize/feedback/group.h"

#include "base/parallel.h"
#include "quantize/feedback/draft.h"
#include "quantize/feedback/rounding.h"
enum {
    STRIP_ROWS = 64
};

static size_t index_of(const struct assay_making *making, const struct assay_tensor *tensor)
{
    return (size_t)(tensor - making->model->source->tensors);
}

bool assay_is_drafted(const struct assay_making *making, const struct assay_tensor *tensor)
{
    for (size_t d = 0; tensor && d < making->draft_count; d++)
        if (assay_draft_type(making->drafts[d], index_of(making, tensor)))
            return true;
    return false;
}

bool assay_next_group(struct assay_group *group, enum assay_role *role,
                      const struct assay_making *making, const struct assay_stage *stage)
{
    *group = (struct assay_group){0};
    for (; *role < ASSAY_ROLE_LIMIT && group->count < ASSAY_MAX_READERS; ++*role) {
        if (!assay_is_drafted(making, stage->weights[*role]))
            continue;
        const struct assay_role_info *first = &assay_roles[group->count ? group->roles[0] : *role];
        if (assay_roles[*role].reads != first->reads ||
            assay_roles[*role].stacked != first->stacked)
            break;
        group->roles[group->count] = *role;
        group->tensors[group->count++] = stage->weights[*role];
    }
    return group->count > 0;
}

int assay_group_open(struct assay_group *group, const struct assay_making *making, size_t context,
                     struct assay_error *err)
{
    const struct assay_role_info *role = &assay_roles[group->roles[0]];
    return assay_moments_open(&group->moments, group->tensors[0]->cols,
                              role->stacked ? making->model->shape.experts : 1,
                              role->reads == ASSAY_ATTN_NORM ? context : 0, err);
}

void assay_group_free(struct assay_group *group)
{
    assay_moments_free(&group->moments);
    for (size_t i = 0; i < group->count; i++)
        free(group->wants[i].data);
    *group = (struct assay_group){0};
}

struct encoding {
    const struct assay_making *making;
    const struct assay_source *draft;
    const struct assay_sighting *sighting;
    struct assay_matrix wants;
};

static size_t scratch_floats(size_t cols)
{
    return STRIP_ROWS * (2 * cols + ASSAY_PANEL);
}

static int encode_strip(void *context, size_t index, void *scratch, struct assay_error *err)
{
    const struct encoding *job = context;
    const struct assay_sighting *seen = job->sighting;
    const size_t cols = seen->tensor->cols, row = index * STRIP_ROWS,
                 rows = assay_min(STRIP_ROWS, seen->rows - row),
                 first = seen->matrix * seen->rows + row,
                 tensor = index_of(job->making, seen->tensor);
    const struct assay_matrix w = assay_matrix_at(scratch, rows, cols),
                              spare = assay_matrix_at(w.data + rows * cols, rows, ASSAY_PANEL);
    char *out = (char *)assay_matrix_row(spare, rows);
    struct assay_matrix shift = {0};
    if (assay_read_weights(w, job->making->model->source, seen->tensor, first, err) != 0)
        return -1;
    if (job->wants.data) {
        shift = assay_matrix_part(job->wants, row, 0, rows, cols);
        assay_factor_solve(shift, seen->factor, spare);
    }
    assay_round_rows(out, assay_draft_type(job->draft, tensor), w, seen->factor, shift, spare);
    return assay_draft_write(job->draft, tensor, out, first, rows, err);
}

static int encode_matrix(const struct assay_making *making, const struct assay_sighting *seen,
                         struct assay_matrix wants, struct assay_error *err)
{
    for (size_t d = 0; d < making->draft_count; d++)
        if (assay_draft_type(making->drafts[d], index_of(making, seen->tensor)) &&
            assay_parallel(encode_strip, &(struct encoding){making, making->drafts[d], seen, wants},
                           assay_ceil_div(seen->rows, STRIP_ROWS),
                           scratch_floats(seen->tensor->cols) * sizeof(float), err) != 0)
            return -1;
    return making->watch ? making->watch(making->watcher, seen, err) : 0;
}

struct sharing {
    const struct assay_group *group;
    const struct assay_making *making;
};

/* The matrix of that number in each of the group's tensors. */
static int encode_alike(void *context, size_t matrix, void *scratch, struct assay_error *err)
{
    (void)scratch;
    const struct assay_group *group = ((const struct sharing *)context)->group;
    const struct assay_making *making = ((const struct sharing *)context)->making;
    const struct assay_moments *moments = &group->moments;
    const bool looked_up = group->tensors[0] == making->model->embedding.weights[ASSAY_TOKEN_EMBD];
    struct assay_factor factor = {0};
    int status = 0;
    if (moments->matrices && assay_moments_factor(&factor, moments, matrix, looked_up, err) != 0)
        status = assay_fail_in(err, group->tensors[0]->name);
    for (size_t i = 0; i < group->count && status == 0; i++) {
        const struct assay_sighting seen = {
            group->tensors[i], matrix, group->tensors[i]->rows / assay_max(moments->matrices, 1),
            moments->matrices ? &factor : NULL, moments};
        status = encode_matrix(making, &seen, group->wants[i], err);
    }
    assay_factor_free(&factor);
    return status;
}

int assay_group_encode(struct assay_group *group, const struct assay_making *making,
                       struct assay_error *err)
{
    struct sharing job = {group, making};
    assay_moments_close(&group->moments);
    /* Threads share the experts of a stack, or else the rows of one matrix. */
    if ((group->moments.matrices > 1
             ? assay_parallel(encode_alike, &job, group->moments.matrices, 0, err)
             : encode_alike(&job, 0, NULL, err)) != 0)
        return -1;
    for (size_t d = 0; d < making->draft_count; d++)
        for (size_t i = 0; i < group->count; i++)
            assay_draft_show(making->drafts[d], index_of(making, group->tensors[i]), true);
    return 0;
}
