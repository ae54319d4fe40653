/* libassay as a C program sees it: through include/assay.h and the shared library alone. Under
 * scripts/test-sanitized this also shows that no call leaks, however it ends. */
#include <assay.h>
#include <ftw.h>
#include <jansson.h>
#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define SHORT " --text sample -c 32 --chunks 2 --device cpu"
#define CALIBRATED " --calib-chunks 1 -c 32 --device cpu"

static char folder[] = "/tmp/assay-library-XXXXXX", program[PATH_MAX + 16];
static struct assay_job *job;

/* `line` has no quotes. */
static int run(const char *line)
{
    char copy[512], *rest = copy;
    const char *words[48];
    snprintf(copy, sizeof copy, "%s", line);
    for (size_t i = 0; (words[i] = strsep(&rest, " ")); i++)
        continue;
    return assay_job_run(job, words);
}

static void must_pass(int status)
{
    if (status != ASSAY_JOB_PASSED)
        fail_msg("status %d: %s", status, assay_job_error(job));
}

static json_t *library_json(void)
{
    assert_non_null(assay_job_json(job));
    return json_loads(assay_job_json(job), 0, NULL);
}

static json_t *program_json(const char *line)
{
    char command[sizeof program + 512];
    snprintf(command, sizeof command, "'%s' %s --json - 2>/dev/null", program, line);
    FILE *output = popen(command, "r");
    assert_non_null(output);
    json_t *result = json_loadf(output, 0, NULL);
    assert_int_equal(pclose(output), 0);
    return result;
}

static int remove_one(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void remove_tree(const char *path)
{
    nftw(path, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

static size_t files_found;

static int count_one(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)path, (void)info, (void)place;
    files_found += kind != FTW_D;
    return 0;
}

static size_t count_files(const char *path)
{
    files_found = 0;
    nftw(path, count_one, 16, FTW_PHYS);
    return files_found;
}

static size_t open_descriptors(void)
{
    size_t count = 0;
    for (int fd = 0; fd < 256; fd++) {
        char path[32];
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        count += access(path, F_OK) == 0;
    }
    return count;
}

/* The program is beside this test in a bundle, and above it in a build tree. */
static int make_model(void **state)
{
    (void)state;
    char self[PATH_MAX];
    if (!realpath("/proc/self/exe", self) || !mkdtemp(folder) || chdir(folder) != 0)
        return -1;
    const char *own_folder = dirname(self);
    snprintf(program, sizeof program, "%s/assay", own_folder);
    if (access(program, X_OK) != 0)
        snprintf(program, sizeof program, "%s/../assay", own_folder);
    setenv("ASSAY_CACHE", "cache", true);
    job = assay_job_new();
    const int status = run("synth --width 64 --ffn 64 --vocab 300 --heads 2 --layers 2 -o m.gguf");
    assay_job_free(job);
    return status;
}

static int remove_folder(void **state)
{
    (void)state;
    remove_tree(folder);
    return 0;
}

static void ignore_note(void *context, const char *line)
{
    (void)context, (void)line;
}

static int new_job(void **state)
{
    (void)state;
    job = assay_job_new();
    if (!job)
        return -1;
    assay_job_on_log(job, ignore_note, NULL);
    return 0;
}

static int free_job(void **state)
{
    (void)state;
    assay_job_free(job);
    return 0;
}

/* Times become null. So does the order of a benchmark's operations, which is by time. */
static void drop_times(json_t *value)
{
    const char *name;
    json_t *inner;
    size_t index;
    json_array_foreach (value, index, inner)
        drop_times(inner);
    json_object_foreach (value, name, inner) {
        if (strstr(name, "second") || strcmp(name, "operations") == 0)
            json_object_set_new(value, name, json_null());
        else
            drop_times(inner);
    }
}

/* Later lines use the files of earlier ones. */
static void results_are_the_programs(void **state)
{
    (void)state;
    static const char *const lines[] = {
        "cache",
        "synth --width 32 --ffn 32 --heads 1 --vocab 300 --layers 1 --force -o s.gguf",
        "info m.gguf",
        "tokenize m.gguf --text sample",
        "convert m.gguf -t F32 --force -o f32.gguf",
        "imatrix m.gguf --force -o i.gguf" SHORT,
        "quantize m.gguf -t Q4_0 --imatrix i.gguf --device cpu --force -o q.gguf",
        "edit q.gguf --set general.license=mit --in-place",
        "split q.gguf --split-max-tensors 12 --force -o part",
        "merge part-00001-of-00002.gguf --force -o whole.gguf",
        "ppl q.gguf --save-logits q.kld --force" SHORT,
        "kld m.gguf q.gguf --kv f16,q8_0" SHORT,
        "check q.gguf --logits q.kld --device cpu",
        "report shard.json",
        "generate m.gguf -p Hello -n 4 --seed 2 --device cpu",
        "bench m.gguf --chunks 1 -c 16 -p 4 -n 2 --repeat 1 --device cpu",
        "selftest gather --list --device cpu",
        "run m.gguf -t Q8_0 --force -o out" SHORT,
    };
    must_pass(run("ppl m.gguf --shard 0/1 --json shard.json" SHORT));
    for (size_t i = 0; i < COUNT(lines); i++) {
        remove_tree("cache");
        must_pass(run(lines[i]));
        remove_tree("cache");
        json_t *ours = library_json(), *theirs = program_json(lines[i]);
        drop_times(ours);
        drop_times(theirs);
        if (!json_equal(ours, theirs))
            fail_msg("the results of '%s' differ", lines[i]);
        assert_string_equal(
            json_string_value(json_object_get(json_object_get(theirs, "build"), "version")),
            assay_version());
        json_decref(ours);
        json_decref(theirs);
    }
}

static void quantize_and_measure_give_the_programs_figures(void **state)
{
    (void)state;
    static const char *const settings[][2] = {
        {"device", "cpu"}, {"text", "sample"}, {"ctx", "32"}, {"chunks", "2"}};
    static const char *const figures[] = {"ppl", "ppl_se", "kld_mean", "kld_p99", "same_top"};
    for (size_t i = 0; i < COUNT(settings); i++)
        must_pass(assay_job_set(job, settings[i][0], settings[i][1]));
    must_pass(assay_job_quantize(job, "m.gguf", "Q5_0", "q5.gguf"));
    json_t *info = program_json("info q5.gguf");
    assert_true(assay_job_figure(job, "bytes") ==
                json_number_value(json_object_get(info, "bytes")));
    json_decref(info);

    must_pass(assay_job_measure(job, "q5.gguf", "m.gguf"));
    json_t *kld = program_json("kld m.gguf q5.gguf" SHORT);
    const json_t *candidate = json_array_get(json_object_get(kld, "candidates"), 0);
    for (size_t i = 0; i < COUNT(figures); i++) {
        const double expected = json_number_value(json_object_get(candidate, figures[i]));
        assert_true(expected > 0 && assay_job_figure(job, figures[i]) == expected);
    }
    must_pass(assay_job_measure(job, "q5.gguf", NULL));
    assert_true(assay_job_figure(job, "ppl") ==
                json_number_value(json_object_get(candidate, "ppl")));
    assert_true(isnan(assay_job_figure(job, "kld_mean")));
    json_decref(kld);
}

static void failures_have_a_status_and_a_reason(void **state)
{
    (void)state;
    static const struct {
        const char *line, *reason;
        enum assay_job_status status;
        bool has_result;
    } cases[] = {
        {"qauntize", "did you mean quantize", ASSAY_JOB_BAD_INPUT, false},
        {"ppl m.gguf --kv f16,q9", "unknown cache type", ASSAY_JOB_BAD_INPUT, false},
        {"ppl m.gguf --help", "--help", ASSAY_JOB_BAD_INPUT, false},
        {"info absent.gguf", "no such file", ASSAY_JOB_BAD_INPUT, false},
        {"quantize m.gguf -t Q8_0 --force -o m.gguf", "also an input", ASSAY_JOB_BAD_INPUT, false},
        {"run m.gguf m.gguf -o twice", "would share the folder", ASSAY_JOB_BAD_INPUT, false},
        {"ppl m.gguf --text sample --device cuda:99", "GPU", ASSAY_JOB_MACHINE_FAILED, false},
        {"kld m.gguf --kv q4_0 --max-kld 0" SHORT, "KLD", ASSAY_JOB_CHECK_FAILED, true},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_int_equal(run(cases[i].line), cases[i].status);
        if (!strcasestr(assay_job_error(job), cases[i].reason))
            fail_msg("'%s' says: %s", cases[i].line, assay_job_error(job));
        assert_int_equal(assay_job_json(job) != NULL, cases[i].has_result);
    }
    assert_int_equal(assay_job_run(job, (const char *const[]){NULL}), ASSAY_JOB_BAD_INPUT);
    must_pass(run("info m.gguf"));
    assert_string_equal(assay_job_error(job), "");
}

struct countdown {
    size_t calls, last;
};

static int cancel_at_last(void *context, const char *stage, double fraction)
{
    struct countdown *countdown = context;
    (void)stage, (void)fraction;
    return ++countdown->calls == countdown->last;
}

/* Cancels `line` later and later, until it finishes first. It writes `files` files in a new folder,
 * or else any number if that is 0. */
static void cancel_throughout(const char *line, size_t files)
{
    const size_t descriptors = open_descriptors();
    struct countdown countdown;
    size_t cancellations = 0;
    assay_job_on_progress(job, cancel_at_last, &countdown);
    for (size_t last = 1;; last += 1 + last / 4, cancellations++) {
        countdown = (struct countdown){.last = last};
        remove_tree("cancelled");
        remove_tree("cache");
        assert_int_equal(mkdir("cancelled", 0777), 0);
        const int status = run(line);
        assert_int_equal(open_descriptors(), descriptors);
        if (countdown.calls < last) {
            must_pass(status);
            break;
        }
        assert_int_equal(status, ASSAY_JOB_CANCELLED);
        assert_int_equal(countdown.calls, last);
        assert_null(assay_job_json(job));
        /* A report may be finished already, but none calls the cancellation a failure. */
        json_t *report = json_load_file("cancelled/report.json", 0, NULL);
        assert_int_equal(json_array_size(json_object_get(report, "failures")), 0);
        json_decref(report);
        if (files)
            assert_int_equal(count_files("cancelled"), 0);
    }
    assay_job_on_progress(job, NULL, NULL);
    assert_true(cancellations > 0);
    if (files)
        assert_int_equal(count_files("cancelled"), files);
}

static void a_cancelled_command_leaves_nothing(void **state)
{
    (void)state;
    cancel_throughout("quantize m.gguf -t Q4_0 --effort best -o cancelled/q.gguf" CALIBRATED, 1);
    cancel_throughout(
        "quantize m.gguf --bpw 6 --effort fast --calib sample -o cancelled/q.gguf" CALIBRATED, 2);
    cancel_throughout("split m.gguf --split-max-tensors 12 -o cancelled/part", 2);
    cancel_throughout(
        "ppl m.gguf --save cancelled/a --save-logits cancelled/b --json cancelled/c" SHORT, 3);
    cancel_throughout("imatrix m.gguf -o cancelled/i.gguf" SHORT, 1);
    must_pass(run("ppl m.gguf --save-logits m.kld" SHORT));
    cancel_throughout("check m.gguf --logits m.kld --device cpu --json cancelled/c", 1);
    cancel_throughout("selftest gather --device cpu --json cancelled/c", 1);
    cancel_throughout("generate m.gguf -p Hello -n 2 --device cpu --json cancelled/c", 1);
    cancel_throughout("run m.gguf -t Q8_0,F16 -o cancelled" SHORT, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(results_are_the_programs, new_job, free_job),
        cmocka_unit_test_setup_teardown(quantize_and_measure_give_the_programs_figures, new_job,
                                        free_job),
        cmocka_unit_test_setup_teardown(failures_have_a_status_and_a_reason, new_job, free_job),
        cmocka_unit_test_setup_teardown(a_cancelled_command_leaves_nothing, new_job, free_job),
    };
    return cmocka_run_group_tests(tests, make_model, remove_folder);
}
