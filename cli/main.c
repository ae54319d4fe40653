/* Finds the command, runs it, and turns its failure into one line and an exit code. */
#include <omp.h>
#include <signal.h>
#include <string.h>

#include "base/output.h"
#include "base/progress.h"
#include "base/version.h"
#include "cli/help.h"
#include "eval/supervisor/worker.h"
#include "kernels/device.h"

static void on_signal(int number)
{
    assay_outputs_abandon(); /* NOLINT(bugprone-signal-handler): it only calls unlink */
    signal(number, SIG_DFL);
    raise(number);
}

static void handle_signals(void)
{
    static const int fatal[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < ASSAY_COUNT(fatal); i++)
        if (signal(fatal[i], on_signal) == SIG_IGN)
            signal(fatal[i], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* so that the write fails, with a reason */
}

static int run_command(const struct command *command, const struct arguments *args,
                       struct assay_error *err)
{
    if (args->values[FLAG_HELP]) {
        print_help(command);
        return 0;
    }
    if (args->positional_count < command->least_positionals ||
        args->positional_count > command->most_positionals)
        return assay_fail(err, "too %s arguments; usage: assay %s %s",
                          args->positional_count < command->least_positionals ? "few" : "many",
                          command->name, command->usage);
    size_t threads = 0;
    if (refuse_repeats(args, command->lists, err) != 0 ||
        flag_count(&threads, args, FLAG_THREADS, 1, 1024, err) != 0)
        return -1;
    if (threads)
        omp_set_num_threads((int)threads);
    return command->run(args, err);
}

/* Whether it was one of the requests that only print. */
static bool answer(int argc, char **argv, bool help)
{
    if (help && argc == 1)
        print_overview(stdout);
    else if (strcmp(argv[0], "--version") == 0)
        printf("assay %s (%s, %s, %s CUDA)\n", assay_version_text,
               assay_commit ? assay_commit : "no commit", assay_compiler,
               assay_built_with_cuda() ? "with" : "without");
    else if (strcmp(argv[0], "--manual") == 0)
        print_manual();
    else if (strcmp(argv[0], "--complete") == 0)
        print_completions(argv[1], argc > 2 ? argv[2] : "");
    else
        return false;
    return true;
}

static int dispatch(int argc, char **argv, struct assay_error *err)
{
    const bool help = assay_listed(argv[0], (const char *const[]){"--help", "-h", "help", NULL});
    if (answer(argc, argv, help))
        return fflush(stdout) == 0 ? 0 : assay_fail_errno(err, "cannot write standard output");
    if (strcmp(argv[0], "worker") == 0)
        return assay_worker_main(err);
    const struct command *command = find_command(argv[help], err);
    if (!command)
        return -1;
    struct arguments args;
    int status = parse_arguments(&args, help ? 1 : argc, argv, command->flags, err);
    if (help)
        args.values[FLAG_HELP] = "";
    if (status == 0)
        status = run_command(command, &args, err);
    free_arguments(&args);
    return status;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return ASSAY_BAD_INPUT;
    }
    handle_signals();
    struct assay_error err = {0};
    if (dispatch(argc - 1, argv + 1, &err) == 0)
        return ASSAY_PASSED;
    assay_print_error(&err);
    return (int)err.status;
}
