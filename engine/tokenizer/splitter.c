#include "engine/tokenizer/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

#include "engine/tokenizer/unicode15.h"

/* The patterns are those published with each model's tokenizer. */
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define WORD "|" LEAD "\\p{L}+"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define THE_REST "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*" SPACES
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED_WORDS(upper, lower)                                                                  \
    LEAD upper "*" lower "+" CONTRACTION "?|" LEAD upper "+" lower "*" CONTRACTION "?"

const char assay_gpt2_pattern[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";
static const char digit[] = "\\p{N}";
static const char llama3[] = CONTRACTION WORD "|\\p{N}{1,3}" THE_REST;
static const char qwen2[] = CONTRACTION WORD "|\\p{N}" THE_REST;
static const char tekken[] = LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER
                                        "*|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES;

static const char qwen35[] =
    CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" SPACES;
static const char gpt4o[] =
    CASED_WORDS(UPPER, LOWER) "|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES;
static const char three_digits[] = "\\p{N}{1,3}";
static const char han_and_kana[] = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+";
static const char deepseek3[] =
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?"
    "[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\\r\\n]*" SPACES;
static const char lines[] = "[^\\n]+|\\n+";
const char assay_line_breaks_pattern[] = "(?:\\r?\\n)+(?!\\r?\\n)";

/* llama.cpp's words have no case, even in ASCII. */
#define FLINTS_REST "| ?[\\p{P}\\p{S}]+[\\r\\n]*" SPACES
static const char flint[] = LEAD "[\\p{L}\\p{M}]+" CONTRACTION "?" FLINTS_REST;
static const char published_flint[] = CASED_WORDS(UPPER, LOWER) FLINTS_REST;

/* For this pattern alone, llama.cpp takes a long s for an s, as Unicode's case folding does. */
static const char horizon[] =
    "'\u017f|" CONTRACTION "|" LEAD "[\\p{L}\\p{M}\u200c\u200d]+|\\p{N}{1,3}" THE_REST;
static const char published_horizon[] =
    CONTRACTION "|" LEAD "(?:\\p{L}|\\p{M}|\\u200C|\\u200D)+|\\p{N}{1,3}" THE_REST;

/* llama.cpp's words have neither case nor marks, and its Han is these blocks of Unicode. */
#define HAN                                                                                        \
    "\\x{3400}-\\x{4dbf}\\x{4e00}-\\x{9fff}\\x{f900}-\\x{faff}\\x{20000}-\\x{2a6df}"               \
    "\\x{2a700}-\\x{2ebef}\\x{2f800}-\\x{2fa1f}"
static const char kimi[] =
    "[" HAN "]+|" LEAD "[^\\P{L}" HAN "]+" CONTRACTION "?|\\p{N}{1,3}" THE_REST;
#define UPPER_NOT_HAN "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define LOWER_NOT_HAN "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
static const char published_kimi[] =
    "[\\p{Han}]+|" CASED_WORDS(UPPER_NOT_HAN, LOWER_NOT_HAN) "|\\p{N}{1,3}" THE_REST;

/* DeepSeek V2's list of cased letters. */
static const char cased_word[] =
    "\\s?[A-Za-z"
    "\\x{b5}\\x{c0}-\\x{d6}\\x{d8}-\\x{f6}\\x{f8}-\\x{1ba}\\x{1bc}-\\x{1bf}\\x{1c4}-\\x{293}"
    "\\x{295}-\\x{2af}\\x{370}-\\x{373}\\x{376}\\x{377}\\x{37b}-\\x{37d}\\x{37f}\\x{386}"
    "\\x{388}-\\x{38a}\\x{38c}\\x{38e}-\\x{3a1}\\x{3a3}-\\x{3f5}\\x{3f7}-\\x{481}\\x{48a}-\\x{52f}"
    "\\x{531}-\\x{556}\\x{10a0}-\\x{10c5}\\x{13a0}-\\x{13f5}\\x{13f8}-\\x{13fd}\\x{1c90}-\\x{1cba}"
    "\\x{1cbd}-\\x{1cbf}\\x{1d00}-\\x{1d2b}\\x{1d6b}-\\x{1d77}\\x{1d79}-\\x{1d9a}"
    "\\x{1e00}-\\x{1f15}\\x{1f18}-\\x{1f1d}\\x{1f20}-\\x{1f45}\\x{1f48}-\\x{1f4d}"
    "\\x{1f50}-\\x{1f57}\\x{1f59}\\x{1f5b}\\x{1f5d}\\x{1f5f}-\\x{1f7d}\\x{1f80}-\\x{1fb4}"
    "\\x{1fb6}-\\x{1fbc}\\x{1fbe}\\x{1fc2}-\\x{1fc4}\\x{1fc6}-\\x{1fcc}\\x{1fd0}-\\x{1fd3}"
    "\\x{1fd6}-\\x{1fdb}\\x{1fe0}-\\x{1fec}\\x{1ff2}-\\x{1ff4}\\x{1ff6}-\\x{1ffc}\\x{2102}"
    "\\x{2107}\\x{210a}-\\x{2113}\\x{2115}\\x{2119}-\\x{211d}\\x{2124}\\x{2126}\\x{2128}"
    "\\x{212a}-\\x{212d}\\x{212f}-\\x{2134}\\x{2139}\\x{213c}-\\x{213f}\\x{2145}-\\x{2149}"
    "\\x{214e}\\x{2183}\\x{2184}\\x{2c00}-\\x{2c7b}\\x{2c7e}-\\x{2ce4}\\x{2ceb}-\\x{2cee}"
    "\\x{2cf2}\\x{2cf3}\\x{a640}-\\x{a66d}\\x{a680}-\\x{a69b}\\x{a722}-\\x{a76f}"
    "\\x{a771}-\\x{a787}\\x{a78b}-\\x{a78e}\\x{ab70}-\\x{abbf}\\x{fb00}-\\x{fb06}"
    "\\x{fb13}-\\x{fb17}\\x{ff21}-\\x{ff3a}\\x{ff41}-\\x{ff5a}\\x{10400}-\\x{1044f}"
    "\\x{104b0}-\\x{104d3}\\x{104d8}-\\x{104fb}\\x{10c80}-\\x{10cb2}\\x{10cc0}-\\x{10cf2}"
    "\\x{118a0}-\\x{118df}\\x{1e900}-\\x{1e943}"
    "]+";

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The names are those of llama.cpp's llama-vocab.cpp. */
const struct assay_split_scheme assay_split_schemes[] = {
    {NAMES("gpt-2", "olmo", "mpt", "phi-2", "gigachat", "a.x-4.0", "mellum", "exaone4", "jais",
           "trillion", "granite-docling", "modern-bert", "roberta-bpe", "jina-es", "jina-de",
           "jina-v1-en", "jina-v2-es", "jina-v2-de", "jina-v2-code"),
     .patterns = {assay_gpt2_pattern}},
    {NAMES("smollm", "refact", "starcoder", "command-r", "codeshell", "exaone", "minerva-7b",
           "mellum2"),
     .patterns = {digit, assay_gpt2_pattern}},
    {NAMES("llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "jina-v5-nano",
           "lfm2"),
     .patterns = {llama3}, .whole = ASSAY_WHOLE_ALL, .bos = true},
    {NAMES("glm4", "glm5"), .patterns = {llama3}, .whole = ASSAY_WHOLE_ALL, .recent = true},
    {NAMES("dbrx", "smaug-bpe", "chatglm-bpe"), .patterns = {llama3}},
    {NAMES("tekken", "pixtral"), .patterns = {tekken}, .whole = ASSAY_WHOLE_ALL, .bos = true},
    {NAMES("qwen2", "deepseek-r1-qwen", "kormo", "f2llmv2", "domyn-edge", "megrez", "stablelm2",
           "hunyuan", "solar-open", "grok-2"),
     .patterns = {qwen2}},
    {NAMES("qwen35"), .patterns = {qwen35}},
    {NAMES("gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"), .patterns = {gpt4o}},
    {NAMES("granite-embed-multi-97m", "inkling2"), .patterns = {gpt4o}, .whole = ASSAY_WHOLE_ALL,
     .recent = true},
    {NAMES("deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"),
     .patterns = {three_digits, han_and_kana, deepseek3}},
    {NAMES("flint"), .patterns = {three_digits, han_and_kana, flint},
     .starts = {[2] = published_flint}, .recent = true},
    {NAMES("laguna"), .patterns = {lines, qwen2}, .starts = {assay_line_breaks_pattern},
     .recent = true},
    {NAMES("k2-horizon"), .patterns = {horizon}, .starts = {published_horizon}, .recent = true},
    {NAMES("kimi-k2"), .patterns = {kimi}, .starts = {published_kimi}},
    {NAMES("deepseek-llm"),
     {"[\\r\\n]", cased_word, "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3001-\u3002]+",
      "\\s+$", "(?:(?!\\s)[\u0800-\u9fa5\uac00-\ud7ff])+", "\\p{N}+"},
     .starts = {[1] = "\\s?[A-Za-z\u00b5",
                [2] = "\\s?[!-/:-~\uff01",
                [4] = "[\u4e00-\u9fa5\u0800",
                [5] = digit}},
    {NAMES("gemma4", "granite-embed-multi-311m"), .patterns = {lines},
     .whole = ASSAY_WHOLE_NEWLINES, .characters = true, .bos = true, .always_bos = true},
    {NAMES("sarvam-moe", "domyn-small"), .patterns = {lines}, .characters = true},
    {0},
};

struct assay_splitter {
    const struct assay_split_scheme *scheme;
    pcre2_code *codes[ASSAY_MAX_PATTERNS];
};

/* Unicode's White_Space. PCRE2's own \s has U+180E as well. */
static const char white_space[] = "\\t-\\r \\x{85}\\x{a0}\\x{1680}\\x{2000}-\\x{200a}\\x{2028}"
                                  "\\x{2029}\\x{202f}\\x{205f}\\x{3000}";

/* Rewrites a pattern so that PCRE2 reads it as llama.cpp does: white space as above, and letter
 * case in ASCII alone. */
static void translate(struct assay_buffer *out, const char *pattern)
{
    static const char *const cased[][2] = {{CONTRACTION, "(?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))"},
                                           {UPPER, "[^\\p{C}\\p{N}\\p{P}\\p{S}\\p{Z}a-z]"},
                                           {LOWER, "[^\\p{C}\\p{N}\\p{P}\\p{S}\\p{Z}A-Z]"}};
    for (bool in_class = false; *pattern;) {
        size_t i = 0;
        while (i < ASSAY_COUNT(cased) && !assay_starts_with(pattern, cased[i][0]))
            i++;
        if (i < ASSAY_COUNT(cased)) {
            assay_buffer_puts(out, cased[i][1]);
            pattern += strlen(cased[i][0]);
        } else if (assay_starts_with(pattern, "\\s") || assay_starts_with(pattern, "\\S")) {
            if (!in_class)
                assay_buffer_puts(out, pattern[1] == 's' ? "[" : "[^");
            assay_buffer_puts(out, white_space);
            if (!in_class)
                assay_buffer_puts(out, "]");
            pattern += 2;
        } else if (*pattern == '\\') {
            assay_buffer_append(out, pattern, 2);
            pattern += 2;
        } else {
            in_class = *pattern == '[' || (in_class && *pattern != ']');
            assay_buffer_append(out, pattern++, 1);
        }
    }
}

static pcre2_code *compile(const char *pattern, struct assay_error *err)
{
    struct assay_buffer text = {0};
    translate(&text, pattern);
    int problem = 0;
    PCRE2_SIZE where;
    pcre2_code *code = NULL;
    if (!text.failed)
        code = pcre2_compile((PCRE2_SPTR)text.data, text.size, PCRE2_UTF, &problem, &where, NULL);
    assay_buffer_free(&text);
    if (code)
        pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* without it, matching is only slower */
    else
        assay_fail_machine(err, "PCRE2 cannot compile a tokenizer pattern (error %d)", problem);
    return code;
}

struct assay_splitter *assay_splitter_open(const char *name, struct assay_error *err)
{
    const struct assay_split_scheme *scheme = assay_split_schemes;
    while (scheme->names && !assay_listed(name, scheme->names))
        scheme++;
    if (!scheme->names) {
        assay_fail(err, "the pre-tokenizer '%s' is not supported (tokenizer.ggml.pre)", name);
        return NULL;
    }
    struct assay_splitter *splitter = assay_alloc(1, sizeof *splitter, err);
    if (!splitter)
        return NULL;
    splitter->scheme = scheme;
    for (size_t i = 0; i < ASSAY_MAX_PATTERNS && scheme->patterns[i]; i++) {
        splitter->codes[i] = compile(scheme->patterns[i], err);
        if (!splitter->codes[i]) {
            assay_splitter_close(splitter);
            return NULL;
        }
    }
    return splitter;
}

void assay_splitter_close(struct assay_splitter *splitter)
{
    for (size_t i = 0; splitter && i < ASSAY_MAX_PATTERNS; i++)
        pcre2_code_free(splitter->codes[i]);
    free(splitter);
}

const struct assay_split_scheme *assay_splitter_scheme(const struct assay_splitter *splitter)
{
    return splitter->scheme;
}

struct splitting {
    const struct assay_splitter *splitter;
    pcre2_match_data *match;
    void (*take)(void *context, struct assay_string piece);
    void *context;
    const char *text, *matched; /* the text, and the copy of it that the patterns see */
};

/* Matches and the text between them all become pieces. Returns 0 or PCRE2's error. */
static int split_from(const struct splitting *splitting, size_t level, struct assay_string text)
{
    if (text.size == 0)
        return 0;
    if (level == ASSAY_MAX_PATTERNS || !splitting->splitter->codes[level]) {
        const char *start = splitting->text + (text.data - splitting->matched);
        splitting->take(splitting->context, (struct assay_string){start, text.size});
        return 0;
    }
    for (size_t at = 0; at < text.size;) {
        int found = pcre2_match(splitting->splitter->codes[level], (PCRE2_SPTR)text.data, text.size,
                                at, PCRE2_NO_UTF_CHECK, splitting->match, NULL);
        if (found < 0 && found != PCRE2_ERROR_NOMATCH)
            return found;
        const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(splitting->match);
        size_t start = found < 0 ? text.size : ends[0], end = found < 0 ? text.size : ends[1];
        const struct assay_string gap = {text.data + at, start - at},
                                  match = {text.data + start, end - start};
        int status = split_from(splitting, level + 1, gap);
        if (status != 0)
            return status;
        status = split_from(splitting, level + 1, match);
        if (status != 0)
            return status;
        at = end;
    }
    return 0;
}

int assay_split(const struct assay_splitter *splitter, struct assay_string text,
                void take(void *context, struct assay_string piece), void *context,
                struct assay_error *err)
{
    struct assay_buffer copy = {0};
    if (assay_replace_unicode15(&copy, text, err) != 0) {
        assay_buffer_free(&copy);
        return -1;
    }
    const struct assay_string matched = {copy.size ? copy.data : text.data, text.size};
    struct splitting splitting = {
        splitter, pcre2_match_data_create(1, NULL), take, context, text.data, matched.data};
    int status = splitting.match ? split_from(&splitting, 0, matched) : PCRE2_ERROR_NOMEMORY;
    pcre2_match_data_free(splitting.match);
    assay_buffer_free(&copy);
    if (status != 0)
        return assay_fail_machine(err, "PCRE2 cannot split the text (error %d)", status);
    return 0;
}

/* The 68 bytes that do not print take U+0100 onward, in order. */
static unsigned code_of(unsigned byte)
{
    if (byte <= 32)
        return 256 + byte;
    if (byte >= 127 && byte <= 160)
        return 162 + byte;
    return byte == 173 ? 323 : byte;
}

void assay_append_from_byte_alphabet(struct assay_buffer *out, struct assay_string spelt)
{
    for (size_t i = 0; i < spelt.size; i++) {
        unsigned lead = (unsigned char)spelt.data[i], byte = 256;
        if (lead >> 5 == 6 && i + 1 < spelt.size) {
            unsigned code = (lead & 31) << 6 | (spelt.data[i + 1] & 63);
            for (byte = 0; byte < 256 && code_of(byte) != code;)
                byte++;
        }
        i += byte < 256;
        assay_buffer_append(out, &(char){(char)(byte < 256 ? byte : lead)}, 1);
    }
}

void assay_append_byte_alphabet(struct assay_buffer *out, struct assay_string bytes)
{
    for (size_t i = 0; i < bytes.size; i++) {
        unsigned code = code_of((unsigned char)bytes.data[i]);
        char pair[2] = {(char)(0xc0 | code >> 6), (char)(0x80 | (code & 63))};
        if (code < 128)
            assay_buffer_append(out, bytes.data + i, 1);
        else
            assay_buffer_append(out, pair, 2);
    }
}
