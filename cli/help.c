#include "cli/help.h"

#include <ctype.h>
#include <string.h>

#include "base/suggest.h"
#include "base/version.h"
#include "engine/family.h"
#include "kernels/switches.h"
#include "quantize/plan.h"

static const struct command *const commands[] = {
    &command_run,    &command_convert, &command_quantize, &command_imatrix,  &command_ppl,
    &command_kld,    &command_check,   &command_selftest, &command_generate, &command_bench,
    &command_report, &command_synth,   &command_tokenize, &command_info,     &command_edit,
    &command_split,  &command_merge,   &command_cache,
};

static const char purpose[] =
    "makes GGUF files, measures what they lost, and checks the kernels that measured it",
                  models[] =
                      "MODEL is a GGUF file, a checkpoint folder, or hf:OWNER/NAME[@REVISION].",
                  exit_codes[] =
                      "0 passed, 1 a check failed, 2 bad usage or input, 3 the machine failed.";

const struct command *find_command(const char *name, struct assay_error *err)
{
    struct assay_suggestion near = {.word = assay_string_of(name)};
    for (size_t i = 0; i < ASSAY_COUNT(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i];
        assay_suggest(&near, commands[i]->name);
    }
    assay_fail(err, "unknown command '%s'; %ssee assay --help", name, near.text);
    return NULL;
}

void print_overview(FILE *out)
{
    fprintf(out, "assay %s.\n\nusage: assay COMMAND [FLAGS]\n\n", purpose);
    for (size_t i = 0; i < ASSAY_COUNT(commands); i++)
        fprintf(out, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    fprintf(out,
            "\n%s\nassay COMMAND --help has a command's flags, and examples.\nExit codes: %s\n",
            models, exit_codes);
}

static const char *spelling_of(char out[64], enum flag flag)
{
    const struct flag_info *info = flag_info(flag);
    snprintf(out, 64, "%s%s%s%s%s", info->letter ? info->letter : "", info->letter ? ", " : "",
             info->name, info->value ? " " : "", info->value ? info->value : "");
    return out;
}

/* Steps `*line`, which starts empty, through a command's examples. */
static bool next_example(struct assay_string *line, const struct command *command)
{
    if (line->data && !line->data[line->size])
        return false;
    line->data = line->data ? line->data + line->size + 1 : command->example;
    line->size = strcspn(line->data, "\n");
    return true;
}

void print_help(const struct command *command)
{
    char spelling[64];
    printf("%s.\n\nusage: assay %s %s\n\n", command->summary, command->name, command->usage);
    for (enum flag flag = FLAG_END; next_flag(&flag, command->flags);) {
        const int indent = flag_info(flag)->letter ? 0 : 4;
        printf("  %*s%-*s %s\n", indent, "", 32 - indent, spelling_of(spelling, flag),
               flag_info(flag)->help);
    }
    if (command->details)
        printf("\n%s\n", command->details);
    puts("\nexamples:");
    for (struct assay_string line = {0}; next_example(&line, command);)
        printf("  assay %s %.*s\n", command->name, (int)line.size, line.data);
}

/* One line of text, after `markup`. */
static void roff(const char *markup, struct assay_string text)
{
    fputs(markup, stdout);
    for (size_t i = 0; i < text.size; i++) {
        const char c = text.data[i], *escape = c == '-'    ? "\\-"
                                               : c == '\\' ? "\\e"
                                               : c == '\'' ? "\\(aq"
                                                           : NULL;
        printf("%.*s", escape ? (int)strlen(escape) : 1, escape ? escape : &text.data[i]);
    }
    putchar('\n');
}

static void print_section(const struct command *command)
{
    char spelling[64], start[48];
    snprintf(start, sizeof start, "assay %s ", command->name);
    printf(".SS %s\n%s.\n.PP\n", command->name, command->summary);
    roff(start, assay_string_of(command->usage));
    if (command->details)
        roff(".PP\n", assay_string_of(command->details));
    for (enum flag flag = FLAG_END; next_flag(&flag, command->flags) && flag < FLAG_THREADS;) {
        roff(".TP\n.B ", assay_string_of(spelling_of(spelling, flag)));
        roff("\\&", assay_string_of(flag_info(flag)->help));
    }
    puts(".PP\n.EX");
    for (struct assay_string line = {0}; next_example(&line, command);)
        roff(start, line);
    puts(".EE");
}

void print_manual(void)
{
    static const char *const environment[][2] = {
        {"ASSAY_CACHE",
         "the folder that assay cache lists; else $XDG_CACHE_HOME/assay or ~/.cache/assay"},
        {"HF_TOKEN, HF_TOKEN_PATH, HF_ENDPOINT, HF_HUB_OFFLINE, HF_HOME, HF_HUB_CACHE",
         "as for Hugging Face's own tools"},
        {"NO_COLOR", "if set, a terminal gets no colour"}};
    char spelling[64];
    printf(".TH ASSAY 1 \"\" \"assay %s\"\n.SH NAME\nassay \\- %s\n.SH SYNOPSIS\n.B assay\nCOMMAND "
           "[FLAGS]\n"
           ".SH DESCRIPTION\n%s\nResults go to standard output, and progress to standard "
           "error.\nEvery command takes these flags:\n",
           assay_version_text, purpose, models);
    for (enum flag flag = FLAG_THREADS; flag < FLAG_LIMIT; flag++) {
        roff(".TP\n.B ", assay_string_of(spelling_of(spelling, flag)));
        roff("", assay_string_of(flag_info(flag)->help));
    }
    puts(".SH COMMANDS");
    for (size_t i = 0; i < ASSAY_COUNT(commands); i++)
        print_section(commands[i]);
    puts(".SH ENVIRONMENT");
    for (size_t i = 0; i < ASSAY_COUNT(environment); i++)
        printf(".TP\n.B %s\n%s\n", environment[i][0], environment[i][1]);
    printf(".SH EXIT STATUS\n%s\n.SH SEE ALSO\nThe manual, in share/doc/assay.\n", exit_codes);
}

static void print_cache_types(void)
{
    for (const struct assay_type *type = assay_types; type < assay_types + ASSAY_TABLE_LIMIT;
         type++) {
        for (const char *c = type->round ? type->name : ""; *c; c++)
            putchar(tolower((unsigned char)*c));
        fputs(type->round ? "\n" : "", stdout);
    }
    puts("int8");
}

static void print_values(enum flag flag)
{
    static const char *const fixed[FLAG_LIMIT] = {
        [FLAG_EFFORT] = "fast normal best", [FLAG_ACTIVATIONS] = "exact llama-cpu llama-cuda",
        [FLAG_DEVICE] = "auto cpu cuda",    [FLAG_TEXT] = "wikitext2 sample",
        [FLAG_CALIB] = "self sample",       [FLAG_SCORE] = "half all",
        [FLAG_KV_ROTATE] = "on off",        [FLAG_OFF] = "all"};
    if (fixed[flag])
        puts(fixed[flag]);
    if (flag == FLAG_KV || flag == FLAG_BASE_KV)
        print_cache_types();
    for (const struct assay_mix *mix = assay_mixes; flag == FLAG_TYPE && mix->name; mix++)
        puts(mix->name);
    for (const char *const *name = assay_switch_names; flag == FLAG_OFF && *name; name++)
        puts(*name);
    for (const struct assay_family *family = assay_families(); flag == FLAG_FAMILY && family->name;
         family++)
        puts(family->name);
}

void print_completions(const char *name, const char *previous)
{
    struct assay_error ignored;
    const struct command *command = name ? find_command(name, &ignored) : NULL;
    for (size_t i = 0; !name && i < ASSAY_COUNT(commands); i++)
        puts(commands[i]->name);
    for (enum flag flag = FLAG_END; command && next_flag(&flag, command->flags);) {
        const struct flag_info *info = flag_info(flag);
        if (info->value &&
            assay_listed(previous, (const char *const[]){info->name, info->letter, NULL})) {
            print_values(flag);
            return;
        }
    }
    for (enum flag flag = FLAG_END; command && next_flag(&flag, command->flags);)
        puts(flag_name(flag));
}
