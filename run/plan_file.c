#include "run/plan_file.h"

#include <ctype.h>
#include <string.h>

#include "base/file.h"

enum {
    MAX_LINES = 1000,
    MAX_WORDS = 256, /* in one */
};

/* A flag's name and "hf:" may have any letter case. */
static void lower_case(char *word)
{
    size_t size = 0;
    if (*word == '-')
        size = strcspn(word, "=");
    else if (strncasecmp(word, "hf:", 3) == 0)
        size = 2;
    for (size_t i = 0; i < size; i++)
        word[i] = (char)tolower((unsigned char)word[i]);
}

/* Appends the word that starts `at`. Returns what follows it, or NULL if a quote is left open. */
static const char *take_word(struct assay_buffer *words, const char *at)
{
    const size_t start = words->size;
    while (*at && !strchr(" \t\r\n", *at)) {
        if (*at != '"' && *at != '\'') {
            assay_buffer_append(words, at++, 1);
            continue;
        }
        const char ends[] = {*at, '\r', '\n', '\0'};
        const size_t size = strcspn(at + 1, ends);
        if (at[1 + size] != *at)
            return NULL;
        assay_buffer_append(words, at + 1, size);
        at += size + 2;
    }
    assay_buffer_append(words, "", 1);
    if (!words->failed)
        lower_case(words->data + start);
    return at;
}

static int take_line(struct assay_plan_file *plan, const char *at, size_t number,
                     struct assay_error *err)
{
    struct assay_plan_line line = {number, plan->words.size, 0};
    for (at += strspn(at, " \t"); *at && !strchr("#\r\n", *at); at += strspn(at, " \t")) {
        if (line.count == MAX_WORDS || plan->lines.size == MAX_LINES * sizeof line)
            return assay_fail(err, "line %zu: a plan's limit is %d models, each of %d words",
                              number, MAX_LINES, MAX_WORDS);
        at = take_word(&plan->words, at);
        if (!at)
            return assay_fail(err, "line %zu: a quote is not closed", number);
        line.count++;
    }
    if (line.count)
        assay_buffer_append(&plan->lines, &line, sizeof line);
    if (assay_buffer_check(&plan->words, err) != 0)
        return -1;
    return assay_buffer_check(&plan->lines, err);
}

int assay_plan_file_read(struct assay_plan_file *plan, const char *path, struct assay_error *err)
{
    if (assay_read_edited_file(&plan->text, path, ASSAY_MAX_TYPED_BYTES, err) != 0)
        return -1;
    if (strlen(plan->text.data) != plan->text.size)
        return assay_fail(err, "%s: a plan is plain text", path);
    size_t number = 1;
    for (const char *at = plan->text.data; *at; at += *at != '\0') {
        if (take_line(plan, at, number++, err) != 0)
            return assay_fail_in(err, path);
        at += strcspn(at, "\r\n");
    }
    return plan->lines.size ? 0 : assay_fail(err, "%s lists no models", path);
}

void assay_plan_file_free(struct assay_plan_file *plan)
{
    assay_buffer_free(&plan->text);
    assay_buffer_free(&plan->words);
    assay_buffer_free(&plan->lines);
}
