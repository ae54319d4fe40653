/* Finds the command, runs it, and turns its failure into one line and an exit code. */
#include <omp.h>
#include <signal.h>
#include <string.h>

#include "base/output.h"
#include "base/version.h"
#include "cli/command.h"
#include "kernels/device.h"
#include "pipeline/worker.h"

static const struct command *const commands[] = {
    &command_run,    &command_convert, &command_quantize, &command_imatrix,  &command_ppl,
    &command_kld,    &command_check,   &command_selftest, &command_generate, &command_bench,
    &command_report, &command_synth,   &command_tokenize, &command_info,     &command_edit,
    &command_split,  &command_merge,
};

static void print_overview(FILE *out)
{
    fputs("assay makes GGUF files, measures what they lost, and checks the kernels that measured "
          "it.\n\n"
          "usage: assay COMMAND [FLAGS]\n\n",
          out);
    for (size_t i = 0; i < ASSAY_COUNT(commands); i++)
        fprintf(out, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nMODEL is a GGUF file, a checkpoint folder, or hf:OWNER/NAME[@REVISION].\n"
          "assay COMMAND --help lists a command's flags.\n"
          "Exit codes: 0 passed, 1 a check failed, 2 bad usage or input, 3 the machine failed.\n",
          out);
}

static void print_help(const struct command *command)
{
    printf("%s.\n\nusage: assay %s %s\n\n", command->summary, command->name, command->usage);
    print_flags(stdout, command->flags);
    printf("\nexample:\n  assay %s %s\n", command->name, command->example);
}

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
    if (args->operand_count < command->least_operands ||
        args->operand_count > command->most_operands)
        return assay_fail(err, "too %s arguments; usage: assay %s %s",
                          args->operand_count < command->least_operands ? "few" : "many",
                          command->name, command->usage);
    size_t threads = 0;
    if (flag_count(&threads, args, FLAG_THREADS, 1, 1024, err) != 0)
        return -1;
    if (threads)
        omp_set_num_threads((int)threads);
    return command->run(args, err);
}

static int dispatch(int argc, char **argv, struct assay_error *err)
{
    static const char *const pleas[] = {"--help", "-h", "help", NULL};
    bool help = assay_listed(argv[0], pleas);
    if (help && argc == 1) {
        print_overview(stdout);
        return 0;
    }
    if (strcmp(argv[0], "worker") == 0)
        return assay_work(err);
    if (strcmp(argv[0], "--version") == 0) {
        printf("assay %s (%s, %s, %s CUDA)\n", assay_version,
               assay_commit ? assay_commit : "no commit", assay_compiler,
               assay_built_with_cuda() ? "with" : "without");
        return 0;
    }
    for (size_t i = 0; i < ASSAY_COUNT(commands); i++) {
        if (strcmp(argv[help], commands[i]->name) != 0)
            continue;
        struct arguments args;
        int status = parse_arguments(&args, help ? 1 : argc, argv, commands[i]->flags, err);
        if (help)
            args.values[FLAG_HELP] = "";
        if (status == 0)
            status = run_command(commands[i], &args, err);
        free_arguments(&args);
        return status;
    }
    return assay_fail(err, "unknown command '%s'; see assay --help", argv[help]);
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
    fprintf(stderr, "assay: %s\n", err.message);
    return (int)err.status;
}
