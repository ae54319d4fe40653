#include "run/tasks.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/output.h"
#include "base/text.h"

enum {
    MAX_DEVICES = 64
};

static const char parent_variable[] = "ASSAY_PARENT";

/* `command` is words with terminators. No shell sees them. */
static int start(pid_t *pid, const char *program, const struct assay_buffer *command, int output,
                 struct assay_error *err)
{
    struct assay_buffer argv = {0};
    for (const char *word = NULL; assay_next_word(&word, command);)
        assay_buffer_append(&argv, (const void *)&word, sizeof word);
    assay_buffer_append(&argv, (const void *)&(const char *){NULL}, sizeof(char *));
    posix_spawn_file_actions_t actions;
    int problem = command->failed || argv.failed ? ENOMEM : posix_spawn_file_actions_init(&actions);
    if (!problem) {
        posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
        problem = posix_spawnp(pid, program, &actions, NULL, (char *const *)argv.data, environ);
        posix_spawn_file_actions_destroy(&actions);
    }
    assay_buffer_free(&argv);
    return problem ? assay_fail_machine(err, "cannot start %s: %s", program, strerror(problem)) : 0;
}

struct slot {
    const char *device;
    pid_t pid; /* 0 while it is free */
    size_t task;
};

static int start_task(struct slot *slot, const struct assay_tasks *tasks, struct assay_error *err)
{
    struct assay_buffer command = {0};
    assay_buffer_printf(&command, "assay%crun%c--task=%s:%zu%c--device=%s%c", 0, 0, tasks->stage,
                        slot->task, 0, slot->device, 0);
    assay_buffer_append(&command, tasks->words->data, tasks->words->size);
    const int status = start(&slot->pid, "/proc/self/exe", &command, STDERR_FILENO, err);
    assay_buffer_free(&command);
    return status;
}

int assay_tasks_run(int *ends, const struct assay_tasks *tasks, const struct assay_buffer *devices,
                    struct assay_error *err)
{
    struct slot slots[MAX_DEVICES] = {0};
    size_t slot_count = 0, next = 0;
    char self[32];
    for (const char *device = NULL; assay_next_word(&device, devices);
         slots[slot_count++].device = device)
        if (slot_count == MAX_DEVICES)
            return assay_fail(err, "--device takes at most %d devices", MAX_DEVICES);
    snprintf(self, sizeof self, "%ld", (long)getpid());
    setenv(parent_variable, self, true);
    if (slot_count > 1) /* their progress bars would fight over one line */
        setenv("TERM", "dumb", true);
    signal(SIGCHLD, SIG_DFL);
    for (size_t ended = 0; ended < tasks->count;) {
        for (struct slot *slot = slots; slot < slots + slot_count && next < tasks->count; slot++) {
            if (slot->pid)
                continue;
            slot->task = next++;
            if (start_task(slot, tasks, err) != 0)
                return -1;
        }
        int end;
        const pid_t pid = wait(&end);
        if (pid < 0)
            return assay_fail_machine(err, "cannot wait for a task: %s", strerror(errno));
        for (struct slot *slot = slots; slot < slots + slot_count; slot++)
            if (slot->pid == pid) {
                ends[slot->task] = end;
                slot->pid = 0;
                ended++;
            }
    }
    return 0;
}

void assay_task_follow_parent(void)
{
    const char *parent = assay_setting(parent_variable);
    if (parent && prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() != strtol(parent, NULL, 10))
        raise(SIGTERM);
}

static void add_quoted(struct assay_buffer *script, const char *word)
{
    assay_buffer_puts(script, " '");
    assay_append_replacing(script, assay_string_of(word), "'", "'\\''");
    assay_buffer_puts(script, "'");
}

static int write_script(char path[PATH_MAX], const struct assay_tasks *tasks, const char *folder,
                        struct assay_error *err)
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return assay_fail_errno(err, "cannot find this program's own file");
    struct assay_buffer script = {0};
    assay_buffer_puts(&script, "#!/bin/sh\nexec");
    add_quoted(&script, program);
    assay_buffer_printf(&script, " run --task=%s:\"$SLURM_ARRAY_TASK_ID\"", tasks->stage);
    for (const char *word = NULL; assay_next_word(&word, tasks->words);)
        add_quoted(&script, word);
    assay_buffer_puts(&script, "\n");
    const int status =
        assay_path(path, err, "%s%s/%s.sh", *folder == '/' ? "" : "./", folder, tasks->stage) != 0
            ? -1
            : assay_write_file(path, &script, true, err);
    assay_buffer_free(&script);
    return status;
}

/* Its errors go straight to the user. With --wait it fails if the job does, but still names it. */
static int call_sbatch(size_t *job, const struct assay_buffer *command, struct assay_error *err)
{
    int ends[2];
    pid_t pid = 0;
    char reply[256] = "";
    if (pipe2(ends, O_CLOEXEC) != 0)
        return assay_fail_errno(err, "cannot start sbatch");
    const int status =
        start(&pid, command->failed ? "sbatch" : command->data, command, ends[1], err);
    close(ends[1]);
    for (ssize_t size = 0, got;
         status == 0 && (got = read(ends[0], reply + size, sizeof reply - 1 - (size_t)size)) > 0;)
        size += got;
    close(ends[0]);
    if (status != 0)
        return -1;
    waitpid(pid, NULL, 0);
    *job = strtoull(reply, NULL, 10);
    return *job ? 0 : assay_fail_machine(err, "sbatch did not take the job");
}

/* If flag number `*at` is `name`, in any of the ways that sbatch takes it, returns its value and
 * moves to its last word. */
static const char *take_value(size_t *at, const struct assay_slurm *slurm, const char *name)
{
    const char *word = slurm->flags[*at];
    const bool is_letter = name[1] != '-';
    if (!assay_starts_with(word, name))
        return NULL;
    const size_t size = strlen(name);
    if (!word[size])
        return *at + 1 < slurm->flag_count ? slurm->flags[++*at] : "";
    if (is_letter)
        return word + size;
    return word[size] == '=' ? word + size + 1 : NULL;
}

static bool take_gpu_flag(size_t *at, const struct assay_slurm *slurm)
{
    static const char *const names[] = {
        "-G",         "--gpus",       "--gpus-per-node", "--gpus-per-socket", "--gpus-per-task",
        "--gpu-bind", "--gpu-freq",   "--cpus-per-gpu",  "--mem-per-gpu",     "--ntasks-per-gpu",
        "--gres",     "--gres-flags", "--tres-per-task", "--tres-bind"};
    for (size_t i = 0; i < ASSAY_COUNT(names); i++)
        if (take_value(at, slurm, names[i]))
            return true;
    return false;
}

/* Returns what the user gave as the array, of which only a limit such as %4 counts; or "". */
static const char *add_users_flags(struct assay_buffer *command, const struct assay_slurm *slurm)
{
    const char *array = assay_setting("SBATCH_ARRAY_INX");
    for (size_t at = 0; at < slurm->flag_count; at++) {
        const char *word = slurm->flags[at];
        const char *given =
            take_value(&at, slurm, assay_starts_with(word, "--") ? "--array" : "-a");
        if (given)
            array = given;
        else if (!slurm->without_gpu || !take_gpu_flag(&at, slurm))
            assay_buffer_printf(command, "%s%c", word, 0);
    }
    return array ? array : "";
}

/* sbatch reads these as it does its flags. */
static void unset_gpu_variables(struct assay_buffer *command)
{
    static const char *const variables[] = {"GPUS",          "GPUS_PER_NODE", "GPUS_PER_SOCKET",
                                            "GPUS_PER_TASK", "GPU_BIND",      "GPU_FREQ",
                                            "CPUS_PER_GPU",  "MEM_PER_GPU",   "GRES",
                                            "GRES_FLAGS",    "TRES_PER_TASK", "TRES_BIND"};
    for (size_t i = 0; i < ASSAY_COUNT(variables); i++) {
        char name[32];
        snprintf(name, sizeof name, "SBATCH_%s", variables[i]);
        if (!assay_setting(name))
            continue;
        if (!command->size)
            assay_buffer_printf(command, "env%c", 0);
        assay_buffer_printf(command, "-u%c%s%c", 0, name, 0);
    }
}

/* Later flags win, so the user's can change all but the array's range and the order of the jobs. */
int assay_tasks_submit(size_t *job, const struct assay_tasks *tasks,
                       const struct assay_slurm *slurm, size_t after, struct assay_error *err)
{
    char script[PATH_MAX];
    if (write_script(script, tasks, slurm->folder, err) != 0)
        return -1;
    struct assay_buffer command = {0};
    if (slurm->without_gpu)
        unset_gpu_variables(&command);
    assay_buffer_printf(&command,
                        "sbatch%c--requeue%c--open-mode=append%c--job-name=assay-%s%c--output=", 0,
                        0, 0, tasks->stage, 0);
    assay_append_replacing(&command, assay_string_of(slurm->folder), "%", "%%");
    assay_buffer_printf(&command, "/%s-%%a.log%c", tasks->stage, 0);
    const char *throttle = strchrnul(add_users_flags(&command, slurm), '%');
    if (after)
        assay_buffer_printf(&command, "--dependency=afterany:%zu%c", after, 0);
    assay_buffer_printf(&command, "--parsable%c--array=0-%zu%s%c%s%c", 0, tasks->count - 1,
                        throttle, 0, script, 0);
    const int status = call_sbatch(job, &command, err);
    assay_buffer_free(&command);
    return status;
}
