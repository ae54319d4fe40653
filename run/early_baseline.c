#include "run/early_baseline.h"

#include <omp.h>

#include "eval/check/baseline.h"
#include "models/open.h"
#include "run/checking.h"

static int fill_cache(const struct assay_run_job *job, const struct assay_model *model,
                      struct assay_error *err)
{
    struct assay_chunks chunk;
    if (assay_cut_brief_chunk(&chunk, job, err) != 0)
        return -1;
    struct assay_baseline baseline = {.model = model, .has_noted_cache_problem = true};
    int status = assay_model_hash_of(&baseline.model_hash, model, err);
    for (size_t c = 0; status == 0 && c < job->cache_count; c++) {
        const struct assay_setup setup = assay_setup_of(job->caches[c], chunk.context, job->exec);
        status = assay_baseline_load(&baseline, &setup, &chunk, err);
    }
    assay_baseline_free(&baseline);
    free(chunk.tokens);
    return status;
}

static void *load_and_fill(void *context)
{
    const struct assay_early_baseline *early = context;
    struct assay_loaded loaded = {0};
    struct assay_error ignored;
    omp_set_num_threads(early->threads);
    if (assay_load(&loaded, early->path, &ignored) == 0)
        fill_cache(early->job, loaded.model, &ignored);
    assay_unload(&loaded);
    return NULL;
}

/* A quarter of the cores stay free to read the GPU's weights. */
void assay_early_baseline_start(struct assay_early_baseline *early)
{
    early->threads = (3 * omp_get_max_threads() + 1) / 4;
    early->has_started = pthread_create(&early->thread, NULL, load_and_fill, early) == 0;
}

void assay_early_baseline_wait(struct assay_early_baseline *early)
{
    if (early->has_started)
        pthread_join(early->thread, NULL);
}
