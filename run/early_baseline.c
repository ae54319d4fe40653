#include "run/early_baseline.h"

#include <omp.h>

#include "models/open.h"

static void *load_and_fill(void *context)
{
    const struct assay_early_baseline *early = context;
    struct assay_loaded loaded = {0};
    struct assay_error ignored;
    omp_set_num_threads(early->threads);
    if (assay_load(&loaded, early->path, &ignored) == 0)
        assay_run_cache_baselines(early->job, loaded.model, early->extent, &ignored);
    assay_unload(&loaded);
    return NULL;
}

/* A quarter of the cores stay free for the other work. */
void assay_early_baseline_start(struct assay_early_baseline *early)
{
    early->threads = (3 * omp_get_max_threads() + 1) / 4;
    early->has_started = pthread_create(&early->thread, NULL, load_and_fill, early) == 0;
}

void assay_early_baseline_wait(struct assay_early_baseline *early)
{
    if (early->has_started)
        pthread_join(early->thread, NULL);
    early->has_started = false;
}
