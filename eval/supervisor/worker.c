#include "eval/supervisor/worker.h"

#include <malloc.h>
#include <omp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "eval/check/worker/check_worker.h"
#include "eval/selftest/tester.h"
#include "eval/supervisor/protocol.h"
#include "kernels/device.h"
#include "models/open.h"

struct worker {
    struct assay_heartbeat *heartbeat;
    struct assay_worker_config config;
    struct assay_loaded loaded;
    struct assay_backend *device;
    struct assay_check_worker check_worker;
    struct assay_tester tester;
};

/* The driver reads these when it starts. A dump leaves out the card's main memory, unless the
 * user's own setting says otherwise. */
static void ask_for_dumps(const char *path)
{
    char pipe[PATH_MAX + 8];
    snprintf(pipe, sizeof pipe, "%s.pipe", path);
    setenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1", 1);
    setenv("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "1", 1);
    setenv("CUDA_COREDUMP_FILE", path, 1);
    setenv("CUDA_COREDUMP_PIPE", pipe, 1);
    setenv("CUDA_COREDUMP_GENERATION_FLAGS", "skip_global_memory,skip_abort", 0);
}

static int load_model(struct worker *worker, struct assay_error *err)
{
    worker->heartbeat->watchdog_paused = true;
    assay_silence_notes(true); /* the supervisor has opened the model too */
    int status = assay_load(&worker->loaded, worker->config.model, err);
    assay_silence_notes(false);
    if (status == 0)
        status = assay_fit_check(worker->device, worker->loaded.model, &worker->config.setup, err);
    worker->heartbeat->watchdog_paused = false;
    return status;
}

static int begin(struct assay_buffer *reply, struct worker *worker, struct assay_error *err)
{
    const struct assay_worker_config *config = &worker->config;
    omp_set_num_threads(config->threads);
    if (config->dump[0])
        ask_for_dumps(config->dump);
    if (config->device[0])
        worker->device = assay_device_open(config->device, err);
    else
        worker->device = assay_cpu_open(config->isa, ASSAY_EXACT, err);
    if (!worker->device || assay_limit_memory(worker->device, config->gpu_memory, err) != 0 ||
        worker->device->watch(worker->device, &worker->heartbeat->marker, err) != 0)
        return -1;
    if (config->model[0] && load_model(worker, err) != 0)
        return -1;
    worker->check_worker =
        (struct assay_check_worker){.model = worker->loaded.model,
                                    .device = worker->device,
                                    .evidence = config->evidence,
                                    .watchdog_paused = &worker->heartbeat->watchdog_paused};
    worker->tester.arena.backend = worker->device;
    struct assay_device_facts facts = assay_facts_of(worker->device);
    assay_buffer_append(reply, &facts, sizeof facts);
    return assay_buffer_check(reply, err);
}

static int answer(struct assay_buffer *reply, struct worker *worker,
                  const struct assay_buffer *request, struct assay_error *err)
{
    if (!worker->device) { /* the first request is the config */
        memcpy(&worker->config, request->data, assay_min(sizeof worker->config, request->size));
        return begin(reply, worker, err);
    }
    if (worker->loaded.model)
        return assay_check_worker_serve(reply, &worker->check_worker, request, err);
    return assay_test(reply, &worker->tester, request, err);
}

static void serve(struct worker *worker)
{
    struct assay_buffer request = {0}, reply = {0};
    struct assay_envelope envelope;
    while (assay_receive_message(ASSAY_WORKER_SOCKET, &envelope, &request)) {
        reply.size = 0;
        envelope.failed = answer(&reply, worker, &request, &envelope.failure) != 0;
        envelope.crashed = envelope.failed && worker->device && worker->device->crashed;
        if (envelope.crashed)
            envelope.failure = worker->device->failure;
        if (!assay_send_message(ASSAY_WORKER_SOCKET, &envelope, &reply) || envelope.failed)
            break;
    }
    assay_buffer_free(&request);
    assay_buffer_free(&reply);
}

int assay_worker_main(struct assay_error *err)
{
    struct stat socket;
    struct worker *worker = assay_alloc(1, sizeof *worker, err);
    if (!worker)
        return -1;
    worker->heartbeat = MAP_FAILED;
    if (fstat(ASSAY_WORKER_SOCKET, &socket) == 0 && S_ISSOCK(socket.st_mode))
        worker->heartbeat = mmap(NULL, sizeof *worker->heartbeat, PROT_READ | PROT_WRITE,
                                 MAP_SHARED, ASSAY_WORKER_PAGE, 0);
    if (worker->heartbeat == MAP_FAILED) {
        free(worker);
        return assay_fail(err, "a worker is started by check and selftest, not by hand");
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* An audit takes and frees large buffers for every operation; fresh pages would cost more than
     * it does. */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    serve(worker);
    assay_tester_free(&worker->tester);
    assay_check_worker_free(&worker->check_worker);
    assay_backend_close(worker->device);
    assay_unload(&worker->loaded);
    free(worker);
    return 0;
}
