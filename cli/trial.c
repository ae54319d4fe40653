#include "cli/trial.h"

#include <string.h>

#include "kernels/device.h"
#include "kernels/switches.h"

static int add_cache(struct trial *trial, struct assay_kv kv, size_t most, struct assay_error *err)
{
    for (size_t i = 0; i < trial->cache_count; i++)
        if (assay_same_kv(trial->caches[i], kv))
            return 0;
    if (trial->cache_count == most)
        return assay_fail(err, "--kv takes at most %zu cache type(s) here; kld and run take a list",
                          most);
    trial->caches[trial->cache_count++] = kv;
    return 0;
}

/* Every type with every rotation and every tail. */
static int combine_caches(struct trial *trial, const struct assay_buffer lists[3], size_t most,
                          struct assay_error *err)
{
    for (const char *type = NULL; next_item(&type, &lists[0]);)
        for (const char *rotate = NULL; next_item(&rotate, &lists[1]);)
            for (const char *tail = NULL; next_item(&tail, &lists[2]);) {
                struct assay_kv kv;
                size_t tokens = 0;
                bool rotated = strcasecmp(rotate, "on") == 0;
                if (!rotated && strcasecmp(rotate, "off") != 0)
                    return assay_fail(err, "--kv-rotate takes on or off, not '%s'", rotate);
                if (assay_kv_parse(&kv, type, err) != 0 ||
                    parse_count(&tokens, tail, FLAG_KV_TAIL, 0, 1 << 20, err) != 0 ||
                    add_cache(trial, assay_kv_with(kv, rotated, tokens), most, err) != 0)
                    return -1;
            }
    return 0;
}

static int read_caches(struct trial *trial, const struct arguments *args, size_t most,
                       struct assay_error *err)
{
    struct assay_buffer lists[3] = {0};
    int status = -1;
    if (flag_list(&lists[0], args, FLAG_KV, "f16", err) == 0 &&
        flag_list(&lists[1], args, FLAG_KV_ROTATE, "on", err) == 0 &&
        flag_list(&lists[2], args, FLAG_KV_TAIL, "0", err) == 0 &&
        combine_caches(trial, lists, most, err) == 0)
        status = assay_kv_parse(&trial->base_cache, flag_text(args, FLAG_BASE_KV, "f16"), err);
    for (size_t i = 0; i < ASSAY_COUNT(lists); i++)
        assay_buffer_free(&lists[i]);
    return status;
}

static int read_paths(struct assay_paths *paths, const struct arguments *args,
                      struct assay_error *err)
{
    struct assay_buffer items = {0};
    int status = args->values[FLAG_OFF] ? flag_list(&items, args, FLAG_OFF, "", err) : 0;
    for (size_t at = 0; status == 0 && at < items.size; at += strlen(items.data + at) + 1)
        status = assay_switch_parse(&paths->off, items.data + at, err);
    assay_buffer_free(&items);
    if (status != 0 || flag_count(&paths->ubatch, args, FLAG_UBATCH, 1, 1 << 20, err) != 0 ||
        flag_count(&paths->sequences, args, FLAG_SEQUENCES, 1, 64, err) != 0)
        return -1;
    return paths->sequences && !paths->ubatch ? assay_fail(err, "--sequences needs --ubatch") : 0;
}

int trial_open(struct trial *trial, const struct arguments *args, size_t most_caches,
               struct assay_error *err)
{
    const char *activations = flag_text(args, FLAG_ACTIVATIONS, "exact");
    bool all = strcasecmp(flag_text(args, FLAG_BASELINE, ""), "all") == 0;
    trial->text = flag_text(args, FLAG_TEXT, "wikitext2");
    trial->context = 512;
    trial->baseline = all ? SIZE_MAX : 8;
    if (assay_activations_parse(&trial->paths.activations, activations, err) != 0 ||
        flag_count(&trial->context, args, FLAG_CTX, 4, 1 << 20, err) != 0 ||
        flag_count(&trial->wanted_chunks, args, FLAG_CHUNKS, 1, INT32_MAX, err) != 0 ||
        (!all && flag_count(&trial->baseline, args, FLAG_BASELINE, 1, INT32_MAX, err) != 0) ||
        read_caches(trial, args, most_caches, err) != 0 ||
        read_paths(&trial->paths, args, err) != 0 ||
        assay_load(&trial->loaded, args->operands[0], err) != 0)
        return -1;
    return check_json_path(args, trial->loaded.source, err);
}

static void open_device(struct trial *trial, const struct arguments *args)
{
    assay_fail(&trial->no_gpu, "--device cpu was given");
    trial->backend = assay_device_open(flag_text(args, FLAG_DEVICE, "auto"), &trial->no_gpu);
}

static int explain_device(const struct trial *trial, struct assay_error *err)
{
    const struct assay_error *why = &trial->no_gpu;
    if (!trial->backend) {
        *err = *why;
        return -1;
    }
    /* There may well be a GPU, and its owner will wonder why it stays idle. */
    if (why->status == ASSAY_MACHINE_FAILED && !assay_starts_with(why->message, "no GPU"))
        assay_note("using the CPU: %s", why->message);
    return 0;
}

int trial_open_device(struct trial *trial, const struct arguments *args, struct assay_error *err)
{
    open_device(trial, args);
    return explain_device(trial, err);
}

int trial_start(struct trial *trial, const struct arguments *args, struct assay_error *err)
{
    int status = 0;
    /* A GPU takes a while to start. It stays with the thread that opens it, which must be this one.
     */
#pragma omp parallel
    {
#pragma omp master
        open_device(trial, args);
#pragma omp single
        status = assay_chunks_load(&trial->chunks, trial->text, &trial->loaded.source->keys,
                                   trial->context, trial->wanted_chunks, err);
    }
    return status != 0 ? -1 : explain_device(trial, err);
}

json_t *trial_result(const struct trial *trial, const char *command)
{
    char kv[ASSAY_KV_NAME];
    json_t *result = assay_result_new(command, trial->backend),
           *settings = json_object_get(result, "settings");
    assay_result_set_text(settings, "model", trial->loaded.source->name);
    if (trial->cache_count == 1)
        assay_result_set_text(settings, "kv", assay_kv_name(kv, trial->caches[0]));
    assay_result_set_paths(settings, &trial->paths);
    if (trial->chunks.count)
        assay_result_set_chunks(result, trial->text, &trial->chunks);
    return result;
}

void trial_close(struct trial *trial)
{
    assay_backend_close(trial->backend);
    free(trial->chunks.tokens);
    assay_unload(&trial->loaded);
}
