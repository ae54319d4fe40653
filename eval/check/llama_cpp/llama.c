#include "eval/check/llama_cpp/llama.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "eval/check/llama_cpp/llama_settings.h"

/* The descriptors on which the build writes its logits and reads its text. */
enum {
    LOGITS_FD = 3,
    TEXT_FD = 4,
    LAST_FD = ASSAY_PROBE_LIBRARY_FD,
};

static const char rotation_off[] = "LLAMA_ATTN_ROT_DISABLE=";

/* Words, each with its terminator. */
struct command_line {
    struct assay_buffer words, settings;
    struct assay_buffer asked; /* the user's flags, with which `words` ends */
    struct assay_kv kv;        /* the cache that results from all the flags and settings */
};

static void add_word(struct assay_buffer *words, const char *text, size_t size)
{
    assay_buffer_append(words, text, size);
    assay_buffer_append(words, "", 1);
}

static void add_flag(struct assay_buffer *words, const char *flag, const char *value)
{
    add_word(words, flag, strlen(flag));
    add_word(words, value, strlen(value));
}

static void add_number(struct assay_buffer *words, const char *flag, long value)
{
    assay_buffer_printf(words, "%s%c%ld%c", flag, '\0', value, '\0');
}

/* A variable that stands for an option becomes its flag, since assay's own would override it. */
static int add_switch(struct command_line *line, const char *text, struct assay_error *err)
{
    text += strspn(text, " ");
    if (*text == '-') {
        for (; *text; text += strcspn(text, " "), text += strspn(text, " "))
            add_word(&line->asked, text, strcspn(text, " "));
        return 0;
    }
    const struct assay_string name = {text, strcspn(text, "=")};
    if (name.size == 0 || !text[name.size])
        return assay_fail(err, "--switch takes NAME=VALUE or flags, not '%s'", text);
    const struct assay_llama_option *option = assay_llama_option(name);
    if (option && option->names[0][0] == '-')
        add_flag(&line->asked, option->names[0], text + name.size + 1);
    else
        add_word(&line->settings, text, strlen(text));
    return 0;
}

static const struct assay_llama_option *option_named(const char *name)
{
    return assay_llama_option(assay_string_of(name));
}

static const struct assay_llama_option *option_of_flag(const char *word)
{
    return word[0] == '-' ? option_named(word) : NULL;
}

/* Where the user last gave that option, or NULL. */
static const char *find_asked(const struct command_line *line, const char *name)
{
    const char *found = NULL;
    for (const char *word = NULL; assay_next_word(&word, &line->asked);)
        if (option_of_flag(word) == option_named(name))
            found = word;
    return found;
}

static int refuse_reserved(const struct command_line *line, struct assay_error *err)
{
    for (const char *word = NULL; assay_next_word(&word, &line->asked);)
        if (option_of_flag(word) && option_of_flag(word)->reserved)
            return assay_fail(err, "llama-perplexity's %s is set by assay, and cannot be passed on",
                              word);
    return 0;
}

/* Passes `*type` to the build, even if it is the default. If the user has passed the flag, sets
 * `*type` from that instead. */
static int resolve_cache_type(struct command_line *line, const char *flag,
                              const struct assay_type **type, struct assay_error *err)
{
    char name[ASSAY_KV_NAME];
    struct assay_kv named = {.keys = *type, .values = *type};
    const char *asked = find_asked(line, flag);
    if (!asked)
        add_flag(&line->words, flag, assay_kv_name(name, named));
    else if (assay_kv_parse(&named, asked + strlen(asked) + 1, err) != 0)
        return -1;
    *type = named.keys;
    return 0;
}

static void resolve_rotation(struct command_line *line)
{
    const char *setting = assay_setting("LLAMA_ATTN_ROT_DISABLE");
    if (line->kv.unrotated)
        assay_buffer_printf(&line->settings, "%s1%c", rotation_off, '\0');
    for (const char *word = NULL; assay_next_word(&word, &line->settings);)
        if (assay_starts_with(word, rotation_off)) {
            setting = word + strlen(rotation_off);
            break; /* as getenv does */
        }
    line->kv = assay_kv_with(line->kv, !setting || strtol(setting, NULL, 10) == 0, line->kv.tail);
}

static int undo_config(struct command_line *line, struct assay_error *err)
{
    json_t *config = NULL, *value;
    const char *key;
    int status = -1;
    if (assay_llama_read_config(&config, err) != 0)
        goto done;
    json_object_foreach (config, key, value) {
        const struct assay_llama_option *option = option_named(key);
        if (!option || option->always_overridden || find_asked(line, key))
            continue;
        if (!option->undo[0]) {
            assay_fail(err,
                       "llama.cpp's config.ini sets %s, which changes what a build computes, "
                       "and which no flag undoes; remove it",
                       key);
            goto done;
        }
        for (size_t i = 0; i < ASSAY_COUNT(option->undo) && option->undo[i]; i++)
            add_word(&line->words, option->undo[i], strlen(option->undo[i]));
    }
    status = 0;
done:
    json_decref(config);
    return status;
}

/* The program named `llama` takes the tool's name as its first argument. */
static void add_program(struct assay_buffer *words, const char *folder)
{
    char path[PATH_MAX], single[PATH_MAX];
    struct assay_error ignored;
    const char *program = folder;
    if (assay_is_folder(folder) && assay_path(path, &ignored, "%s/llama-perplexity", folder) == 0 &&
        assay_path(single, &ignored, "%s/llama", folder) == 0)
        program = !assay_exists(path) && assay_exists(single) ? single : path;
    add_word(words, program, strlen(program));
    if (strcmp(assay_base_name(program), "llama") == 0)
        add_word(words, "perplexity", strlen("perplexity"));
}

/* The probe comes after the user's own libraries, so that it judges what they do too. It is named
 * by its descriptor, since LD_PRELOAD cannot hold a path with a space. Without GGML_NO_BACKTRACE,
 * ggml would start a debugger at a crash. */
static void add_preload(struct command_line *line)
{
    static const char name[] = "LD_PRELOAD=";
    struct assay_buffer settings = {0};
    const char *own = assay_setting("LD_PRELOAD");
    for (const char *word = NULL; assay_next_word(&word, &line->settings);)
        if (assay_starts_with(word, name))
            own = word + strlen(name);
        else
            add_word(&settings, word, strlen(word));
    assay_buffer_printf(&settings, "%s%s /proc/self/fd/%d%cGGML_NO_BACKTRACE=1%c", name,
                        own ? own : "", ASSAY_PROBE_LIBRARY_FD, '\0', '\0');
    settings.failed |= line->settings.failed;
    assay_buffer_free(&line->settings);
    line->settings = settings;
}

static int compose(struct command_line *line, const struct assay_llama *llama, unsigned set,
                   struct assay_error *err)
{
    struct assay_buffer *words = &line->words;
    for (size_t i = 0; i < llama->flag_count; i++)
        add_word(&line->asked, llama->flags[i], strlen(llama->flags[i]));
    if (llama->own_flags && *llama->own_flags && add_switch(line, llama->own_flags, err) != 0)
        return -1;
    for (size_t i = 0; i < llama->switch_count; i++)
        if (set >> i & 1 && add_switch(line, llama->switches[i], err) != 0)
            return -1;
    if (assay_buffer_check(&line->asked, err) != 0 || refuse_reserved(line, err) != 0)
        return -1;

    add_program(words, llama->folder);
    add_flag(words, "-m", llama->model);
    if (llama->text) {
        add_flag(words, "-f", "/dev/fd/4");
        add_flag(words, "--kl-divergence-base", "/dev/fd/3");
    } else { /* without a base's file, this returns at once */
        add_flag(words, "--no-warmup", "--kl-divergence");
    }
    add_number(words, "-c", (long)llama->context);
    add_number(words, "--chunks", llama->chunks ? (long)llama->chunks : -1);
    if (llama->threads)
        add_number(words, "-t", (long)llama->threads);
    line->kv = llama->kv;
    if (resolve_cache_type(line, "-ctk", &line->kv.keys, err) != 0 ||
        resolve_cache_type(line, "-ctv", &line->kv.values, err) != 0 || undo_config(line, err) != 0)
        return -1;
    resolve_rotation(line);
    if (llama->probe)
        add_preload(line);
    for (const char *word = NULL; assay_next_word(&word, &line->asked);)
        add_word(words, word, strlen(word));
    if (assay_buffer_check(words, err) != 0)
        return -1;
    return assay_buffer_check(&line->settings, err);
}

static void free_command_line(struct command_line *line)
{
    assay_buffer_free(&line->words);
    assay_buffer_free(&line->settings);
    assay_buffer_free(&line->asked);
}

int assay_llama_check(struct assay_kv *kv, const struct assay_llama *llama, unsigned set,
                      struct assay_error *err)
{
    struct command_line line = {0};
    int status = -1;
    if (compose(&line, llama, set, err) != 0)
        goto done;
    *kv = line.kv;
    if (kv->tail || kv->keys->id >= ASSAY_TYPE_LIMIT || kv->values->id >= ASSAY_TYPE_LIMIT)
        assay_fail(err, "llama.cpp lacks KVarN, assay's turbo caches and a tail");
    else if (assay_is_folder(llama->folder) && !assay_exists(line.words.data))
        assay_fail(err,
                   "%s has no llama-perplexity; give the folder of a build's programs, such as "
                   "llama.cpp/build/bin",
                   llama->folder);
    else if (access(line.words.data, X_OK) != 0)
        assay_fail_errno(err, "%s", line.words.data);
    else
        status = 0;
done:
    free_command_line(&line);
    return status;
}

bool assay_llama_has_cuda(const char *folder)
{
    return assay_exists_in(folder, "libggml-cuda.so") ||
           assay_exists_in(folder, "../lib/libggml-cuda.so");
}

/* A list for argv or envp: pointers to the words, then to the settings in `more` that the words do
 * not override and that do not change the job, then NULL. */
static char **list_of(struct assay_buffer *list, const struct assay_buffer *words,
                      char *const *more)
{
    for (size_t at = 0; at < words->size; at += strlen(words->data + at) + 1)
        assay_buffer_append(list, (const void *)&(char *){words->data + at}, sizeof(char *));
    for (; more && *more; more++) {
        const struct assay_string name = {*more, strcspn(*more, "=")};
        bool overridden = assay_llama_option(name) != NULL;
        for (size_t at = 0; at < words->size; at += strlen(words->data + at) + 1)
            overridden |= strncmp(words->data + at, *more, name.size + 1) == 0;
        if (!overridden)
            assay_buffer_append(list, (const void *)more, sizeof *more);
    }
    assay_buffer_append(list, (const void *)&(char *){NULL}, sizeof(char *));
    return list->failed ? NULL : (char **)list->data;
}

/* The descriptors are first moved above all that are in use, so that none overwrites another. */
static void add_descriptors(posix_spawn_file_actions_t *actions, int log, int logits, int text,
                            const struct assay_probe *probe)
{
    int given[LAST_FD + 1] = {[LOGITS_FD] = logits, [TEXT_FD] = text};
    if (probe) {
        given[ASSAY_PROBE_PAGE_FD] = probe->page_fd;
        given[ASSAY_PROBE_DATA_FD] = probe->data_fd;
        given[ASSAY_PROBE_LIBRARY_FD] = probe->library_fd;
    }
    const int last = probe ? LAST_FD : TEXT_FD;
    int highest = LAST_FD;
    for (int fd = LOGITS_FD; fd <= last; fd++)
        if (given[fd] > highest)
            highest = given[fd];

    posix_spawn_file_actions_adddup2(actions, log, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(actions, log, STDERR_FILENO);
    for (int fd = LOGITS_FD; fd <= last; fd++)
        posix_spawn_file_actions_adddup2(actions, given[fd], highest + fd);
    for (int fd = LOGITS_FD; fd <= last; fd++) {
        posix_spawn_file_actions_adddup2(actions, highest + fd, fd);
        posix_spawn_file_actions_addclose(actions, highest + fd);
    }
    posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
}

/* Returns 0 or an error number. */
static int spawn(struct assay_llama_process *process, const struct command_line *line, int logits,
                 int text, const struct assay_probe *probe)
{
    struct assay_buffer arguments = {0}, environment = {0};
    char **argv = list_of(&arguments, &line->words, NULL);
    char **envp = list_of(&environment, &line->settings, environ);
    posix_spawn_file_actions_t actions;
    int problem = ENOMEM;
    if (argv && envp)
        problem = posix_spawn_file_actions_init(&actions);
    if (!problem) {
        add_descriptors(&actions, process->log, logits, text, probe);
        problem = posix_spawn(&process->pid, argv[0], &actions, NULL, argv, envp);
        posix_spawn_file_actions_destroy(&actions);
    }
    assay_buffer_free(&arguments);
    assay_buffer_free(&environment);
    return problem;
}

/* Returns a descriptor, or -1. llama-perplexity drops one final newline, so one is added. */
static int text_in_memory(const struct assay_buffer *text)
{
    int fd = memfd_create("assay-text", MFD_CLOEXEC);
    if (fd < 0 || !text ||
        (write(fd, text->data, text->size) == (ssize_t)text->size && write(fd, "\n", 1) == 1))
        return fd;
    close(fd);
    return -1;
}

static int start_process(struct assay_llama_process *process, const struct command_line *line,
                         const struct assay_llama *llama, int output, struct assay_error *err)
{
    const int text = text_in_memory(llama->text);
    process->log = memfd_create("assay-log", MFD_CLOEXEC);
    const int problem =
        text < 0 || process->log < 0 ? errno : spawn(process, line, output, text, llama->probe);
    close(text);
    if (problem)
        return assay_fail_machine(err, "cannot start %s: %s", line->words.data, strerror(problem));
    return 0;
}

int assay_llama_spawn(struct assay_llama_process *process, const struct assay_llama *llama,
                      unsigned set, int output, struct assay_error *err)
{
    struct command_line line = {0};
    *process = (struct assay_llama_process){0};
    int status = compose(&line, llama, set, err);
    if (status == 0)
        status = start_process(process, &line, llama, output, err);
    free_command_line(&line);
    return status;
}

int assay_llama_start(struct assay_llama_process *process, const struct assay_llama *llama,
                      unsigned set, struct assay_error *err)
{
    int ends[2];
    *process = (struct assay_llama_process){0};
    if (pipe2(ends, O_CLOEXEC) != 0)
        return assay_fail_machine(err, "cannot start %s: %s", llama->folder, strerror(errno));
    const int status = assay_llama_spawn(process, llama, set, ends[1], err);
    close(ends[1]);
    if (status != 0) {
        close(ends[0]);
        return -1;
    }
    return assay_logits_adopt(&process->file, ends[0], llama->folder, llama->timeout,
                              llama->probe ? &llama->probe->page->heartbeat : NULL, err);
}

/* The last line that speaks of an error, or else the last of all. */
static void last_log_line(char out[256], int log)
{
    char tail[8192];
    off_t size = lseek(log, 0, SEEK_END),
          start = size > (off_t)sizeof tail - 1 ? size - (off_t)sizeof tail + 1 : 0;
    ssize_t got = pread(log, tail, sizeof tail - 1, start);
    tail[got > 0 ? got : 0] = '\0';
    const char *last = "nothing", *error = NULL;
    char *rest = NULL;
    for (char *line = strtok_r(tail, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        last = line;
        if (strcasestr(line, "error") || strcasestr(line, "failed") ||
            strstr(line, "you need at least"))
            error = line;
    }
    snprintf(out, 256, "%.255s", error ? error : last);
}

int assay_llama_await_exit(struct assay_llama_process *process)
{
    int status = 0;
    for (int waited = 0; process->pid && waited < 500; waited++, poll(NULL, 0, 10))
        if (waitpid(process->pid, &status, WNOHANG) != 0)
            process->pid = 0;
    return status;
}

void assay_llama_explain(struct assay_llama_process *process, struct assay_error *err)
{
    const struct assay_logits_file *file = &process->file;
    if (file->state != ASSAY_ENDED_EARLY || !process->pid)
        return;
    const int status = assay_llama_await_exit(process);
    char said[256];
    last_log_line(said, process->log);
    if (WIFSIGNALED(status))
        assay_fail_check(err, "%s died of signal %d (%s), having said: %s", file->name,
                         WTERMSIG(status), strsignal(WTERMSIG(status)), said);
    else
        assay_describe(err, file->chunks.count ? ASSAY_CHECK_FAILED : ASSAY_BAD_INPUT,
                       "%s ended with status %d before its logits did, having said: %s", file->name,
                       WEXITSTATUS(status), said);
}

/* A process that is stuck inside a driver is left behind. */
void assay_llama_end(struct assay_llama_process *process)
{
    if (process->pid)
        kill(process->pid, SIGKILL);
    for (int waited = 0; process->pid && waited < 3000 && waitpid(process->pid, NULL, WNOHANG) == 0;
         waited++)
        poll(NULL, 0, 10);
    process->pid = 0;
}

void assay_llama_stop(struct assay_llama_process *process)
{
    assay_llama_end(process);
    if (process->log > 0)
        close(process->log);
    assay_logits_close(&process->file);
    *process = (struct assay_llama_process){0};
}
