/* Parses argv, has api/ run the command, prints its result, and turns its failure into one line and
 * an exit code. */
#include <signal.h>
#include <string.h>

#include "api/parse.h"
#include "api/results.h"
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
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, we could not learn how a worker ended */
}

static bool wants_json_on_stdout(const struct assay_request *request)
{
    return request->json && strcmp(request->json, "-") == 0;
}

static int print_result(const struct command *command, const struct assay_request *request,
                        json_t *result, struct assay_error *err)
{
    if (wants_json_on_stdout(request))
        return assay_json_write("-", assay_stored_json(request, result), false, err);
    struct assay_document document = {.medium = ASSAY_TERMINAL};
    command->print(&document, result);
    assay_document_end(&document);
    const int status = assay_write_file("-", &document.text, false, err);
    assay_document_free(&document);
    return status;
}

/* A closed stdout must not cost the files. */
static int deliver(const struct command *command, const struct assay_request *request,
                   json_t *result, struct assay_error *err)
{
    const int printed = print_result(command, request, result, err);
    if (assay_write_result_files(request, result, err) != 0 || printed != 0)
        return -1;
    if (command->add_note)
        command->add_note(result);
    return 0;
}

static int run_command(const struct command *command, const struct assay_arguments *arguments,
                       struct assay_error *err)
{
    struct assay_request request;
    struct assay_error undelivered;
    json_t *result = NULL;
    int status = assay_request_parse(&request, command->api, arguments, err);
    if (status != 0)
        goto done;
    if (!wants_json_on_stdout(&request))
        request.on_text = command->print_text;
    status = assay_request_run(&result, &request, err);
    if (result && deliver(command, &request, result, &undelivered) != 0)
        status = assay_fail_delivery(status, &undelivered, err);
done:
    json_decref(result);
    assay_request_free(&request);
    return status;
}

/* `words` follow the command's name. */
static int run_or_explain(const struct command *command, const char *const *words, size_t count,
                          struct assay_error *err)
{
    struct assay_arguments arguments = {0};
    int status =
        assay_arguments_read(&arguments, command->api->name, command->api->bit, words, count, err);
    if (status == 0 && assay_find_given(&arguments, (struct assay_field)ASSAY_FIELD(help)))
        print_help(command);
    else if (status == 0)
        status = run_command(command, &arguments, err);
    assay_arguments_free(&arguments);
    return status;
}

static bool asks_for_help(const char *word)
{
    return assay_listed(word, (const char *const[]){"--help", "-h", "help", NULL});
}

/* Whether it was one of the questions about the program itself. */
static bool answer(const char *const *words, size_t count)
{
    if (asks_for_help(words[0]) && count == 1)
        print_overview(stdout);
    else if (strcmp(words[0], "--version") == 0)
        printf("assay %s (%s, %s, %s CUDA)\n", assay_version_text,
               assay_commit ? assay_commit : "no commit", assay_compiler,
               assay_built_with_cuda() ? "with" : "without");
    else if (strcmp(words[0], "--manual") == 0)
        print_manual();
    else if (strcmp(words[0], "--complete") == 0)
        print_completions(words[1], count > 2 ? words[2] : "");
    else
        return false;
    return true;
}

static int dispatch(const char *const *words, size_t count, struct assay_error *err)
{
    if (answer(words, count))
        return fflush(stdout) == 0 ? 0 : assay_fail_errno(err, "cannot write standard output");
    if (strcmp(words[0], "worker") == 0)
        return assay_worker_main(err);
    const bool help = asks_for_help(words[0]);
    const struct command *command = find_command(help ? words[1] : words[0], err);
    if (!command)
        return -1;
    if (!help)
        return run_or_explain(command, words + 1, count - 1, err);
    print_help(command);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return ASSAY_BAD_INPUT;
    }
    handle_signals();
    struct assay_error err = {0};
    if (dispatch((const char *const *)argv + 1, (size_t)argc - 1, &err) == 0)
        return ASSAY_PASSED;
    assay_print_error(&err);
    return (int)err.status;
}
