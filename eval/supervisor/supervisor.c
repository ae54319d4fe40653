#include "eval/supervisor/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <omp.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/program.h"
#include "base/progress.h"

enum {
    TICK_MILLISECONDS = 50,
    START_SECONDS = 120, /* the least that a driver is given to start */
    END_SECONDS = 30,    /* for a process to end, or a core dump to be written */
};

/* Moves a descriptor above those that the worker is to have. Passes -1 on. */
static int moved_up(int fd)
{
    if (fd < 0)
        return -1;
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, ASSAY_WORKER_PAGE + 1);
    close(fd);
    return copy;
}

/* Returns 0 or an error number. The worker is a fresh program, since neither CUDA nor OpenMP
 * survives a fork. Its stdout goes to stderr, so that only this process writes results. */
static int spawn(struct assay_supervisor *supervisor, const char *program, int socket, int page)
{
    posix_spawn_file_actions_t actions;
    char *const argv[] = {"assay", "worker", NULL};
    int problem = posix_spawn_file_actions_init(&actions);
    if (problem)
        return problem;
    posix_spawn_file_actions_adddup2(&actions, socket, ASSAY_WORKER_SOCKET);
    posix_spawn_file_actions_adddup2(&actions, page, ASSAY_WORKER_PAGE);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    problem = posix_spawn(&supervisor->pid, program, &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    return problem;
}

/* Each worker has a page of its own, which a dying one cannot spoil for the next. */
static int start_process(struct assay_supervisor *supervisor, struct assay_error *err)
{
    char program[PATH_MAX];
    if (assay_find_program(program, err) != 0)
        return -1;
    int ends[2] = {-1, -1}, page = moved_up(memfd_create("assay-heartbeat", MFD_CLOEXEC));
    void *heartbeat = MAP_FAILED;
    if (page >= 0 && ftruncate(page, sysconf(_SC_PAGESIZE)) == 0 &&
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0)
        heartbeat =
            mmap(NULL, sizeof *supervisor->heartbeat, PROT_READ | PROT_WRITE, MAP_SHARED, page, 0);
    int problem = errno;
    if (heartbeat != MAP_FAILED) {
        ends[1] = moved_up(ends[1]);
        problem = spawn(supervisor, program, ends[1], page);
    }
    close(page);
    close(ends[1]);
    if (problem) {
        if (heartbeat != MAP_FAILED)
            munmap(heartbeat, sizeof *supervisor->heartbeat);
        close(ends[0]);
        supervisor->pid = 0;
        return assay_fail_machine(err, "cannot start a worker process: %s", strerror(problem));
    }
    supervisor->socket = ends[0];
    supervisor->heartbeat = heartbeat;
    supervisor->processes++;
    return 0;
}

static bool has_ended(pid_t pid, int *status, double seconds)
{
    for (double until = assay_now() + seconds; waitpid(pid, status, WNOHANG) == 0; poll(NULL, 0, 5))
        if (assay_now() > until)
            return false;
    return true;
}

static void dump_pipe(char path[PATH_MAX + 8], const struct assay_supervisor *supervisor)
{
    snprintf(path, PATH_MAX + 8, "%s.pipe", supervisor->config.dump);
}

/* Returns the process's wait status. A process that is stuck inside the driver is left behind. */
static int end_process(struct assay_supervisor *supervisor, bool by_force)
{
    int status = 0;
    char pipe[PATH_MAX + 8];
    close(supervisor->socket);
    if (by_force || !has_ended(supervisor->pid, &status, END_SECONDS)) {
        kill(supervisor->pid, SIGKILL);
        if (!has_ended(supervisor->pid, &status, END_SECONDS))
            assay_note("the worker process %ld does not end, and is left behind",
                       (long)supervisor->pid);
    }
    dump_pipe(pipe, supervisor);
    if (supervisor->config.dump[0])
        unlink(pipe);
    munmap(supervisor->heartbeat, sizeof *supervisor->heartbeat);
    supervisor->pid = 0;
    return status;
}

static off_t dump_size(const struct assay_supervisor *supervisor)
{
    struct stat file;
    if (!supervisor->config.dump[0] || stat(supervisor->config.dump, &file) != 0)
        return -1;
    return file.st_size;
}

/* False if nothing moved for `timeout` seconds first, or the work was cancelled. Time in which this
 * process did not run, because it was stopped, does not count. */
static bool await_reply(const struct assay_supervisor *supervisor, double timeout)
{
    const volatile struct assay_heartbeat *heartbeat = supervisor->heartbeat;
    struct pollfd socket = {.fd = supervisor->socket, .events = POLLIN};
    uint64_t seen = 0;
    double still = 0, last = assay_now();
    struct assay_error cancelled;
    while (poll(&socket, 1, TICK_MILLISECONDS) <= 0) {
        uint64_t pulse = heartbeat->marker.time + (uint64_t)dump_size(supervisor);
        double now = assay_now();
        if (pulse != seen || heartbeat->watchdog_paused)
            still = 0;
        else
            still += fmin(now - last, 0.5);
        seen = pulse;
        last = now;
        if ((timeout > 0 && still >= timeout) || assay_check_cancel(&cancelled) != 0)
            return false;
    }
    return true;
}

/* The driver writes a core dump when a byte arrives in its pipe. The dump is whole once it has
 * stopped growing. */
static void dump_hung_worker(const struct assay_supervisor *supervisor)
{
    char path[PATH_MAX + 8];
    dump_pipe(path, supervisor);
    int pipe = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    bool asked = pipe >= 0 && write(pipe, "1", 1) == 1;
    for (int waited = 0; asked && waited < END_SECONDS; waited += 2)
        if (await_reply(supervisor, 2) || dump_size(supervisor) > 0)
            break;
    if (pipe >= 0)
        close(pipe);
}

static void record_worker_failure(struct assay_worker_failure *failure,
                                  struct assay_supervisor *supervisor, bool hung, const char *said)
{
    *failure = (struct assay_worker_failure){.kind = hung ? ASSAY_HUNG : ASSAY_CRASHED,
                                             .marker = supervisor->heartbeat->marker};
    failure->marker.name[sizeof failure->marker.name - 1] =
        failure->marker.kernel[sizeof failure->marker.kernel - 1] = '\0';
    if (supervisor->heartbeat->watchdog_paused || (unsigned)failure->marker.kind >= ASSAY_OP_LIMIT)
        failure->marker = (struct assay_marker){0};
    if (hung && supervisor->config.dump[0])
        dump_hung_worker(supervisor);
    int status = end_process(supervisor, hung);
    if (hung)
        snprintf(failure->detail, sizeof failure->detail, "the device stood still for %g s",
                 supervisor->timeout);
    else if (said)
        snprintf(failure->detail, sizeof failure->detail, "%.159s", said);
    else if (WIFSIGNALED(status))
        snprintf(failure->detail, sizeof failure->detail,
                 "the worker process died of signal %d (%s)", WTERMSIG(status),
                 strsignal(WTERMSIG(status)));
    else
        snprintf(failure->detail, sizeof failure->detail, "the worker process ended with status %d",
                 WEXITSTATUS(status));
    if (dump_size(supervisor) > 0)
        snprintf(failure->dump, sizeof failure->dump, "%.95s",
                 assay_base_name(supervisor->config.dump));
    else if (supervisor->config.dump[0])
        assay_note("the driver wrote no core dump");
    supervisor->config.dump[0] = '\0';
}

static int exchange(struct assay_buffer *reply, struct assay_worker_failure *failure,
                    struct assay_supervisor *supervisor, const struct assay_buffer *request,
                    double timeout, struct assay_error *err)
{
    struct assay_envelope envelope = {0};
    *failure = (struct assay_worker_failure){0};
    const bool sent = assay_send_message(supervisor->socket, &envelope, request);
    const bool hung = sent && !await_reply(supervisor, timeout);
    bool answered = sent && !hung && assay_receive_message(supervisor->socket, &envelope, reply);
    if (assay_check_cancel(err) != 0) {
        end_process(supervisor, true);
        return -1;
    }
    if (assay_buffer_check(reply, err) != 0)
        return -1;
    if (!answered || envelope.crashed) {
        reply->size = 0;
        record_worker_failure(failure, supervisor, hung,
                              answered ? envelope.failure.message : NULL);
    } else if (envelope.failed) {
        *err = envelope.failure;
        end_process(supervisor, false);
        return -1;
    }
    return 0;
}

static int start_worker(struct assay_supervisor *supervisor, struct assay_error *err)
{
    const struct assay_buffer config = {.data = (char *)&supervisor->config,
                                        .size = sizeof supervisor->config};
    struct assay_buffer reply = {0};
    struct assay_worker_failure failure;
    double timeout = supervisor->timeout > 0 ? fmax(supervisor->timeout, START_SECONDS) : 0;
    int status = -1;
    if (start_process(supervisor, err) != 0 ||
        exchange(&reply, &failure, supervisor, &config, timeout, err) != 0)
        goto done;
    if (failure.kind) {
        assay_fail_machine(err, "a worker does not start: %s", failure.detail);
        goto done;
    }
    if (reply.size == sizeof supervisor->link.facts)
        memcpy(&supervisor->link.facts, reply.data, sizeof supervisor->link.facts);
    status = 0;
done:
    assay_buffer_free(&reply);
    return status;
}

static int call(struct assay_link *link, struct assay_buffer *reply,
                struct assay_worker_failure *failure, const struct assay_buffer *request,
                struct assay_error *err)
{
    struct assay_supervisor *supervisor = (struct assay_supervisor *)link;
    if (!supervisor->pid && start_worker(supervisor, err) != 0)
        return -1;
    return exchange(reply, failure, supervisor, request, supervisor->timeout, err);
}

int assay_supervisor_open(struct assay_supervisor *supervisor, struct assay_error *err)
{
    struct assay_worker_config *config = &supervisor->config;
    supervisor->link.call = call;
    config->threads = omp_get_max_threads();
    if (supervisor->coredump &&
        (assay_make_folder(config->evidence, err) != 0 ||
         assay_path(config->dump, err, "%s/core-%lld-%ld.nvcudmp", config->evidence,
                    (long long)time(NULL), (long)getpid()) != 0))
        return -1;
    return start_worker(supervisor, err);
}

void assay_supervisor_close(struct assay_supervisor *supervisor)
{
    if (supervisor->pid)
        end_process(supervisor, false);
}
