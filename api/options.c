#include "api/options.h"

#include <ctype.h>
#include <string.h>

#include "base/suggest.h"

static const struct flag_info flags[FLAG_LIMIT] = {
    [FLAG_OUTPUT] = {"--output", "-o", "PATH", "where to write"},
    [FLAG_PLAN] = {"--plan", NULL, "FILE", "models to run, one to a line with flags of its own"},
    [FLAG_SLURM] = {"--slurm", NULL, NULL,
                    "submit the work to Slurm, with sbatch's flags after --"},
    [FLAG_TASK] = {"--task", NULL, "STAGE:N", "do only this part, as --slurm's jobs do"},
    [FLAG_TYPE] = {"--type", "-t", "TYPE", "the mix of weight types, such as Q8_0 or IQ4_XS"},
    [FLAG_PURE] = {"--pure", NULL, NULL, "give every matrix the mix's base type"},
    [FLAG_STRICT] = {"--strict", NULL, NULL, "refuse a mix that would not be what its name says"},
    [FLAG_TENSOR_TYPE] = {"--tensor-type", NULL, "REGEX=TYPE",
                          "the type of matching matrices; repeatable"},
    [FLAG_TENSOR_TYPE_FILE] = {"--tensor-type-file", NULL, "FILE", "the same, from a file"},
    [FLAG_OUTPUT_TENSOR_TYPE] = {"--output-tensor-type", NULL, "TYPE", "the type of the head"},
    [FLAG_TOKEN_EMBEDDING_TYPE] = {"--token-embedding-type", NULL, "TYPE",
                                   "the type of the embedding"},
    [FLAG_LEAVE_OUTPUT_TENSOR] = {"--leave-output-tensor", NULL, NULL,
                                  "copy output.weight as it is"},
    [FLAG_RECIPE] = {"--recipe", NULL, "FILE", "take the types from a recipe"},
    [FLAG_LIKE] = {"--like", NULL, "OTHER.gguf", "take each tensor's type from another file"},
    [FLAG_SIZE] = {"--size", NULL, "SIZE",
                   "choose the types for a file of at most this, such as 4.5GiB"},
    [FLAG_BPW] = {"--bpw", NULL, "BITS", "or for at most so many bits per weight"},
    [FLAG_IMATRIX] = {"--imatrix", NULL, "FILE", "an importance matrix, in either format"},
    [FLAG_CALIB] = {"--calib", NULL, "TEXT", "calibrate on this text; self is the model's own"},
    [FLAG_CALIB_CHUNKS] = {"--calib-chunks", NULL, "N", "and on so many chunks of it (128)"},
    [FLAG_EFFORT] = {"--effort", NULL, "LEVEL",
                     "fast, normal or best (in run, and with a text: normal)"},
    [FLAG_MERGE] = {"--merge", NULL, NULL, "the operands are imatrix files to add up"},
    [FLAG_SPLIT_MAX_SIZE] = {"--split-max-size", NULL, "SIZE",
                             "write parts of at most SIZE, such as 45G"},
    [FLAG_SPLIT_MAX_TENSORS] = {"--split-max-tensors", NULL, "N",
                                "write parts of at most N tensors"},
    [FLAG_SET] = {"--set", NULL, "KEY=[TYPE:]VALUE", "set a metadata key; repeatable"},
    [FLAG_OVERRIDE_KV] = {"--override-kv", NULL, "KEY=TYPE:VALUE",
                          "llama-quantize's name for --set"},
    [FLAG_REMOVE] = {"--remove", NULL, "KEY", "remove a metadata key; repeatable"},
    [FLAG_CHAT_TEMPLATE] = {"--chat-template", NULL, "FILE", "replace the chat template"},
    [FLAG_METADATA] = {"--metadata", NULL, "FILE", "set keys from a JSON object; null removes"},
    [FLAG_IN_PLACE] = {"--in-place", NULL, NULL, "replace each file once its copy is whole"},
    [FLAG_ALLOW_REQUANTIZE] = {"--allow-requantize", NULL, NULL,
                               "quantize tensors that already are"},
    [FLAG_DRY_RUN] = {"--dry-run", NULL, NULL,
                      "write nothing; list each tensor's type and the size"},
    [FLAG_TEXT] = {"--text", NULL, "TEXT", "a file, wikitext2 or sample"},
    [FLAG_TEXT_FIELD] = {"--text-field", NULL, "NAME",
                         "read it as JSON Lines, with this member (text)"},
    [FLAG_ENCODING] = {"--encoding", NULL, "NAME", "its encoding, as iconv names it (UTF-8)"},
    [FLAG_RAW] = {"--raw", NULL, NULL, "keep a byte-order mark and CRs, as llama.cpp does"},
    [FLAG_PARSE_SPECIAL] = {"--parse-special", NULL, NULL,
                            "read <|im_start|> and the like as control tokens"},
    [FLAG_SCORE] = {"--score", NULL, "half|all", "the part of each chunk that is scored (half)"},
    [FLAG_STRIDE] = {"--stride", NULL, "N",
                     "start a chunk every N tokens, as Transformers' guide does"},
    [FLAG_SAVE] = {"--save", NULL, "RUN", "keep the distributions, for kld"},
    [FLAG_SAVE_LOGITS] = {"--save-logits", NULL, "FILE", "keep them in llama.cpp's format"},
    [FLAG_LOGITS] = {"--logits", NULL, "FILE", "judge a logits file of llama.cpp's; - is stdin"},
    [FLAG_LLAMA_CPP] = {"--llama-cpp", NULL, "BINDIR",
                        "run this build's llama-perplexity, with any flags after --"},
    [FLAG_SWITCH] = {"--switch", NULL, "SETTING",
                     "NAME=VALUE, or flags, that may cure a build; repeatable"},
    [FLAG_MAX_KLD] = {"--max-kld", NULL, "X", "exit with 1 if a mean KLD is above X"},
    [FLAG_MAX_CHUNK_KLD] = {"--max-chunk-kld", NULL, "X", "or that of any one chunk"},
    [FLAG_MAX_PPL_RATIO] = {"--max-ppl-ratio", NULL, "X", "or a perplexity over the base's"},
    [FLAG_REPORT] = {"--report", NULL, "FILE", "write a report as .html, .md or .csv; repeatable"},
    [FLAG_CTX] = {"--ctx", "-c", "N", "tokens in a chunk (512)"},
    [FLAG_CHUNKS] = {"--chunks", NULL, "N", "use only the first N chunks"},
    [FLAG_SHARD] = {"--shard", NULL, "I/N",
                    "take only part I (from 0) of N; assay report merges them"},
    [FLAG_KV] = {"--kv", NULL, "TYPE",
                 "KV cache: f16 (default), q8_0, q4_0, turbo4 and more, or K/V"},
    [FLAG_KV_ROTATE] = {"--kv-rotate", NULL, "on|off",
                        "rotate keys and values before quantizing them (on)"},
    [FLAG_KV_TAIL] = {"--kv-tail", NULL, "N",
                      "keep the newest N tokens of a quantized cache in f16 (0)"},
    [FLAG_BASE_KV] = {"--base-kv", NULL, "TYPE", "the base model's KV cache (f16)"},
    [FLAG_ACTIVATIONS] = {"--activations", NULL, "KIND",
                          "exact, or rounded as by llama-cpu or llama-cuda"},
    [FLAG_BASELINE] = {"--baseline", NULL, "N|all",
                       "chunks that go to the CPU in a check (8; 1 for a build, with a GPU)"},
    [FLAG_UBATCH] = {"--ubatch", NULL, "N", "feed N tokens at a time, over a persistent cache"},
    [FLAG_SEQUENCES] = {"--sequences", NULL, "N", "with --ubatch: chunks fed side by side (1)"},
    [FLAG_OFF] = {"--off", NULL, "SWITCH,...",
                  "all, flash, split-kv, matvec, graphs, fusion, overlap, tensor-cores, chunked"},
    [FLAG_REPEAT] = {"--repeat", NULL, "N", "run everything N times (1; 3 in bench)"},
    [FLAG_THOROUGH] = {"--thorough", NULL, NULL,
                       "also sweep caches, micro-batches, lengths and switches"},
    [FLAG_TIMEOUT] = {"--timeout", NULL, "SECONDS",
                      "of standing still; 0 for no limit (60; 600 for llama.cpp)"},
    [FLAG_COREDUMP] = {"--coredump", NULL, NULL,
                       "keep a CUDA core dump of the first crash or hang"},
    [FLAG_EVIDENCE] = {"--evidence", NULL, "DIR", "for what a finding saves (in the cache)"},
    [FLAG_REPLAY] = {"--replay", NULL, "FILE",
                     "run only this operation or graph, which check saved"},
    [FLAG_CASES] = {"--cases", NULL, "N", "go round again, with other values, until N have run"},
    [FLAG_LIST] = {"--list", NULL, NULL, "name the cases, and run none"},
    [FLAG_PROMPT] = {"--prompt", "-p", "WORDS", "the text to continue; repeatable, for a batch"},
    [FLAG_TOKENS] = {"--tokens", "-n", "N", "the most tokens to generate (128)"},
    [FLAG_PROMPT_TOKENS] = {"--prompt-tokens", "-p", "N", "tokens in the prefill (512)"},
    [FLAG_DEPTH] = {"--depth", "-d", "N", "tokens already in the cache (0)"},
    [FLAG_TEMPERATURE] = {"--temperature", NULL, "T",
                          "of sampling (0.8 with --seed; else 0, which is greedy)"},
    [FLAG_TOP_K] = {"--top-k", NULL, "N", "sample among the N likeliest tokens (40)"},
    [FLAG_IGNORE_EOS] = {"--ignore-eos", NULL, NULL, "do not stop at an end token"},
    [FLAG_OUTLIER] = {"--outlier", NULL, "FACTOR",
                      "make one channel of each feed-forward network this much larger"},
    [FLAG_SHAPE] = {"--shape", NULL, "NAME", "a preset, such as llama3-8b (tiny)"},
    [FLAG_FAMILY] = {"--family", NULL, "NAME", "another family than the preset's"},
    [FLAG_LAYERS] = {"--layers", NULL, "N", "number of layers"},
    [FLAG_WIDTH] = {"--width", NULL, "N", "hidden size"},
    [FLAG_FFN] = {"--ffn", NULL, "N", "feed-forward width"},
    [FLAG_HEADS] = {"--heads", NULL, "N", "query heads"},
    [FLAG_KV_HEADS] = {"--kv-heads", NULL, "N", "key and value heads"},
    [FLAG_HEAD_SIZE] = {"--head-size", NULL, "N", "values in a head (width / heads)"},
    [FLAG_EXPERTS] = {"--experts", NULL, "N", "experts in a layer"},
    [FLAG_EXPERTS_USED] = {"--experts-used", NULL, "N", "experts that a token uses"},
    [FLAG_VOCAB] = {"--vocab", NULL, "N", "tokens in the vocabulary"},
    [FLAG_SEED] = {"--seed", NULL, "N", "seed of the random numbers (1)"},
    [FLAG_PRUNE] = {"--prune", NULL, NULL, "remove what is listed"},
    [FLAG_OLDER_THAN] = {"--older-than", NULL, "DAYS", "only what has not been used for so long"},
    [FLAG_DEVICE] = {"--device", NULL, "NAME",
                     "auto (default), cpu, cuda or cuda:N; run takes a list"},
    [FLAG_GPU_MEMORY] = {"--gpu-memory", NULL, "SIZE",
                         "the most to take, such as 4GiB (what is free)"},
    [FLAG_THREADS] = {"--threads", NULL, "N", "CPU threads (all)"},
    [FLAG_JSON] = {"--json", NULL, "FILE", "write the result as JSON; - is stdout"},
    [FLAG_FORCE] = {"--force", NULL, NULL, "replace existing outputs (never an input)"},
    [FLAG_HELP] = {"--help", "-h", NULL, "show this"},
};

static bool is_among(enum flag flag, const enum flag *list)
{
    while (*list != FLAG_END && *list != flag)
        list++;
    return *list == flag;
}

static bool is_allowed(enum flag flag, const enum flag *allowed)
{
    return is_among(flag, allowed) || flag >= FLAG_THREADS;
}

bool next_flag(enum flag *flag, const enum flag *allowed)
{
    while (++*flag < FLAG_LIMIT && !is_allowed(*flag, allowed))
        continue;
    return *flag < FLAG_LIMIT;
}

static bool spells(const char *name, const char *word, size_t size)
{
    return name && strlen(name) == size && strncmp(name, word, size) == 0;
}

static int fail_unknown(const char *command, struct assay_string word, const enum flag *allowed,
                        struct assay_error *err)
{
    static const char *const of_llama_cpp[][2] = {{"-m", "the model's name alone"},
                                                  {"--model", "the model's name alone"},
                                                  {"-f", "--text"},
                                                  {"-ngl", "--device"},
                                                  {"-ctk", "--kv KTYPE/VTYPE"},
                                                  {"-ctv", "--kv KTYPE/VTYPE"},
                                                  {"-ub", "--ubatch"},
                                                  {"--outfile", "-o"},
                                                  {"--outtype", "-t"},
                                                  {"--kl-divergence", "assay kld"},
                                                  {"--kl-divergence-base", "assay kld"}};
    struct assay_suggestion near = {.word = word};
    for (size_t i = 0; i < ASSAY_COUNT(of_llama_cpp); i++)
        if (assay_string_is(word, of_llama_cpp[i][0]))
            return assay_fail(err, "%s has no flag %s; for llama.cpp's, use %s", command,
                              of_llama_cpp[i][0], of_llama_cpp[i][1]);
    for (enum flag flag = FLAG_END; next_flag(&flag, allowed);)
        assay_suggest(&near, flags[flag].name);
    return assay_fail(err, "%s has no flag %.*s; %ssee assay %s --help", command, (int)word.size,
                      word.data, near.text, command);
}

/* Takes the flag at argv[*at], and its value. */
static int parse_flag(struct arguments *args, int *at, int argc, char **argv,
                      const enum flag *allowed, struct assay_error *err)
{
    const char *word = argv[*at];
    size_t size = strcspn(word, "=");
    enum flag flag = FLAG_END + 1;
    while (flag < FLAG_LIMIT &&
           !(is_allowed(flag, allowed) &&
             (spells(flags[flag].name, word, size) || spells(flags[flag].letter, word, size))))
        flag++;
    if (flag == FLAG_LIMIT)
        return fail_unknown(argv[0], (struct assay_string){word, size}, allowed, err);
    const char *value = word[size] ? word + size + 1 : NULL;
    if (value && !flags[flag].value)
        return assay_fail(err, "%s takes no value", flags[flag].name);
    if (!value && flags[flag].value && *at + 1 < argc)
        value = argv[++*at];
    if (flags[flag].value && (!value || !*value))
        return assay_fail(err, "%s needs a value: %s", flags[flag].name, flags[flag].value);
    args->values[flag] = value ? value : "";
    args->flags[args->flag_count++] = (struct given){flag, args->values[flag]};
    return 0;
}

int parse_arguments(struct arguments *args, int argc, char **argv, const enum flag *allowed,
                    struct assay_error *err)
{
    *args = (struct arguments){.flags = assay_alloc((size_t)argc, sizeof *args->flags, err),
                               .positionals =
                                   assay_alloc((size_t)argc, sizeof *args->positionals, err)};
    if (!args->flags || !args->positionals)
        return -1;
    bool only_positionals = false;
    for (int at = 1; at < argc; at++) {
        args->after_dashes += only_positionals;
        if (only_positionals || argv[at][0] != '-' || !argv[at][1])
            args->positionals[args->positional_count++] = argv[at];
        else if (strcmp(argv[at], "--") == 0)
            only_positionals = true;
        else if (parse_flag(args, &at, argc, argv, allowed, err) != 0)
            return -1;
    }
    return 0;
}

void free_arguments(struct arguments *args)
{
    free(args->flags);
    free((void *)args->positionals);
}

const struct flag_info *flag_info(enum flag flag)
{
    return &flags[flag];
}

const char *flag_name(enum flag flag)
{
    return flags[flag].name;
}

int refuse_repeats(const struct arguments *args, const enum flag *lists, struct assay_error *err)
{
    static const enum flag single[] = {
        FLAG_OUTPUT,      FLAG_PLAN,       FLAG_TASK,     FLAG_TYPE,  FLAG_RECIPE,
        FLAG_LIKE,        FLAG_SIZE,       FLAG_BPW,      FLAG_CALIB, FLAG_CHAT_TEMPLATE,
        FLAG_TEXT,        FLAG_TEXT_FIELD, FLAG_ENCODING, FLAG_SHARD, FLAG_SAVE,
        FLAG_SAVE_LOGITS, FLAG_LOGITS,     FLAG_REPLAY,   FLAG_JSON,  FLAG_END};
    for (const struct given *given = args->flags; given < args->flags + args->flag_count; given++)
        if (is_among(given->flag, single) && !(lists && is_among(given->flag, lists)) &&
            strcmp(given->value, args->values[given->flag]) != 0)
            return assay_fail(err, "%s takes one value, but was given both %s and %s",
                              flag_name(given->flag), given->value, args->values[given->flag]);
    return 0;
}

int refuse_flags(const struct arguments *args, const enum flag *flags, const char *what,
                 struct assay_error *err)
{
    for (; *flags != FLAG_END; flags++)
        if (args->values[*flags])
            return assay_fail(err, "%s does not go with %s", flag_name(*flags), what);
    return 0;
}

const char *flag_text(const struct arguments *args, enum flag flag, const char *otherwise)
{
    return args->values[flag] ? args->values[flag] : otherwise;
}

int flag_count(size_t *value, const struct arguments *args, enum flag flag, size_t least,
               size_t most, struct assay_error *err)
{
    return args->values[flag] ? parse_count(value, args->values[flag], flag, least, most, err) : 0;
}

int parse_count(size_t *value, const char *text, enum flag flag, size_t least, size_t most,
                struct assay_error *err)
{
    return assay_parse_count(value, text, flags[flag].name, least, most, err);
}

int flag_real(double *value, const struct arguments *args, enum flag flag, double least,
              double most, struct assay_error *err)
{
    const char *text = args->values[flag];
    if (!text)
        return 0;
    char *end;
    double number = strtod(text, &end);
    if (*end || !(number >= least && number <= most))
        return assay_fail(err, "%s takes a number from %g to %g, not '%s'", flags[flag].name, least,
                          most, text);
    *value = number;
    return 0;
}

int flag_bytes(uint64_t *value, const struct arguments *args, enum flag flag,
               struct assay_error *err)
{
    return args->values[flag] ? parse_bytes(value, args->values[flag], flag, err) : 0;
}

int parse_bytes(uint64_t *value, const char *text, enum flag flag, struct assay_error *err)
{
    static const char prefixes[] = "KMGT";
    char *unit;
    double bytes = strtod(text, &unit);
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    bool binary = prefix && strcasecmp(unit + 1, "iB") == 0;
    for (const char *p = prefixes; prefix && p <= prefix; p++)
        bytes *= binary ? 1024 : 1000;
    unit += binary ? 2 : prefix != NULL;
    if (!isdigit((unsigned char)*text) || (*unit && strcasecmp(unit, "B") != 0) ||
        !(bytes >= 1 && bytes < 0x1p62))
        return assay_fail(err, "%s takes a size such as 500M, 45G or 4.5GiB, not '%s'",
                          flags[flag].name, text);
    *value = (uint64_t)bytes;
    return 0;
}

static void append_items(struct assay_buffer *items, const char *text)
{
    do {
        text += strspn(text, " ");
        size_t size = strcspn(text, ",");
        assay_buffer_append(items, text, size);
        assay_buffer_append(items, "", 1);
        text += size;
    } while (*text++);
}

int flag_list(struct assay_buffer *items, const struct arguments *args, enum flag flag,
              const char *otherwise, struct assay_error *err)
{
    for (size_t i = 0; i < args->flag_count; i++)
        if (args->flags[i].flag == flag)
            append_items(items, args->flags[i].value);
    if (!args->values[flag])
        append_items(items, otherwise);
    return assay_buffer_check(items, err);
}
