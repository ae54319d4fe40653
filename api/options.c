#include "api/options.h"

#include <string.h>

#include "quantize/calibration.h"

/* Which commands take an option. */
enum {
    RUN = ASSAY_IN_RUN | ASSAY_IN_PLAN,
    CONVERT = ASSAY_IN_CONVERT,
    QUANTIZE = ASSAY_IN_QUANTIZE,
    IMATRIX = ASSAY_IN_IMATRIX,
    PPL = ASSAY_IN_PPL,
    KLD = ASSAY_IN_KLD,
    CHECK = ASSAY_IN_CHECK,
    SELFTEST = ASSAY_IN_SELFTEST,
    GENERATE = ASSAY_IN_GENERATE,
    BENCH = ASSAY_IN_BENCH,
    REPORT = ASSAY_IN_REPORT,
    SYNTH = ASSAY_IN_SYNTH,
    TASKS = ASSAY_IN_TASKS,
    FIT = ASSAY_IN_FIT,

    QUANTIZING = RUN | QUANTIZE,
    WRITING = QUANTIZING | CONVERT | SYNTH | ASSAY_IN_EDIT | ASSAY_IN_SPLIT | ASSAY_IN_MERGE,
    MEASURING = RUN | PPL | KLD | CHECK,
    RUNNING_A_MODEL = MEASURING | GENERATE | BENCH | TASKS,
    READING_TEXT = MEASURING | QUANTIZE | IMATRIX | ASSAY_IN_TOKENIZE,
    ON_EITHER_ENGINE = QUANTIZING | IMATRIX | PPL | KLD,
    GATED = RUN | KLD | CHECK | REPORT,
};

enum {
    MAX_COUNT = 1 << 20
};

/* A row's field and parser. A member of another type than `type` does not compile. */
/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): types and members cannot have them */
#define MEMBER(member) ((struct assay_request *)0)->member
#define FIELD(member, type, parser) .parse = (parser), \
    .offset = _Generic(MEMBER(member), type: offsetof(struct assay_request, member))
#define LIST(member, type, parser) .parse = (parser), .item_size = sizeof(type), \
    .offset = _Generic(MEMBER(member).items, type *: offsetof(struct assay_request, member))
/* NOLINTEND(bugprone-macro-parentheses) */
#define SWITCH(member) FIELD(member, bool, assay_as_switch)
#define TEXT(member) FIELD(member, const char *, assay_as_text)
#define TEXTS(member) LIST(member, const char *, assay_as_text)
#define BYTES(member) FIELD(member, uint64_t, assay_as_bytes)
#define COUNT(member, from, to) FIELD(member, size_t, assay_as_count), .least = (from), .most = (to)
#define REAL(member, from, to) FIELD(member, double, assay_as_real), .least = (from), .most = (to)

#define QUOTE(text) #text
#define SPELL(number) QUOTE(number)

const struct assay_option assay_options[] = {
    {"--output", "-o", "PATH", "where to write",
     TEXT(output), .commands = WRITING | IMATRIX, .traits = ASSAY_ONE_VALUE,
     .group = "The job"},
    {"--output", TEXTS(reports), .commands = REPORT, .traits = ASSAY_RESULT_FILE},
    {"--repo", NULL, "OWNER/NAME", "where it will be on the hub, for the card's commands",
     FIELD(run.repo, const char *, assay_as_repo), .commands = RUN, .traits = ASSAY_ONE_VALUE},
    {"--plan", NULL, "FILE", "models to run, one to a line with flags of its own",
     TEXT(run.plan), .commands = ASSAY_IN_RUN, .traits = ASSAY_ONE_VALUE | ASSAY_INPUT_FILE},
    {"--slurm", NULL, NULL, "submit the work to Slurm, with sbatch's flags after --",
     SWITCH(run.slurm), .commands = ASSAY_IN_RUN},
    {"--task", NULL, "STAGE:N", "do only this part, as --slurm's jobs do",
     FIELD(run.task, struct assay_task_option, assay_as_task), .commands = ASSAY_IN_RUN,
     .traits = ASSAY_ONE_VALUE},

    {"--type", "-t", "TYPE", "the mix of weight types, such as Q8_0 or IQ4_XS",
     FIELD(type, const char *, assay_as_mix), .commands = QUANTIZE,
     .traits = ASSAY_ONE_VALUE | ASSAY_CHOOSES_TYPES,
     .group = "Tensor types"},
    {"--type", FIELD(type, const char *, assay_as_mix), .by_default = "F16", .commands = SYNTH,
     .traits = ASSAY_ONE_VALUE},
    {"--type", FIELD(type, const char *, assay_as_convert_type), .commands = CONVERT,
     .traits = ASSAY_ONE_VALUE},
    {"--type", LIST(run.mixes, struct assay_target, assay_as_target),
     .by_default = ASSAY_DEFAULT_MIXES, .commands = RUN,
     .traits = ASSAY_COMMAS | ASSAY_CHOOSES_TYPES},
    {"--pure", NULL, NULL, "give every matrix the mix's base type",
     SWITCH(pure), .commands = QUANTIZING | SYNTH},
    {"--strict", NULL, NULL, "refuse a mix that would not be what its name says",
     SWITCH(params.strict), .commands = QUANTIZING},
    {"--tensor-type", NULL, "REGEX=TYPE", "the type of matching matrices; repeatable",
     LIST(rules, struct assay_rule_option, assay_as_rule), .commands = QUANTIZING},
    {"--tensor-type-file", NULL, "FILE", "the same, from a file",
     LIST(rules, struct assay_rule_option, assay_as_rule_file), .commands = QUANTIZING,
     .traits = ASSAY_INPUT_FILE},
    {"--output-tensor-type", NULL, "TYPE", "the type of the head",
     FIELD(output_tensor_type, const char *, assay_as_output_type), .commands = QUANTIZING},
    {"--token-embedding-type", NULL, "TYPE", "the type of the embedding",
     FIELD(token_embedding_type, const char *, assay_as_embedding_type), .commands = QUANTIZING},
    {"--leave-output-tensor", NULL, NULL, "copy output.weight as it is",
     SWITCH(leave_output_tensor), .commands = QUANTIZING},
    {"--recipe", NULL, "FILE", "take the types from a recipe",
     TEXT(recipe), .commands = QUANTIZE, .traits = ASSAY_ONE_VALUE | ASSAY_INPUT_FILE},
    {"--recipe", TEXTS(run.recipes), .commands = RUN,
     .traits = ASSAY_INPUT_FILE | ASSAY_CHOOSES_TYPES},
    {"--like", NULL, "OTHER.gguf", "take each tensor's type from another file",
     TEXT(like), .commands = QUANTIZE, .traits = ASSAY_ONE_VALUE},
    {"--size", NULL, "SIZE", "choose the types for a file of at most this, such as 4.5GiB",
     FIELD(size, struct assay_budget, assay_as_size), .commands = QUANTIZE,
     .traits = ASSAY_ONE_VALUE | ASSAY_CHOOSES_TYPES},
    {"--size", LIST(run.sizes, struct assay_budget, assay_as_size), .commands = RUN,
     .traits = ASSAY_COMMAS | ASSAY_CHOOSES_TYPES},
    {"--bpw", NULL, "BITS", "or for at most so many bits per weight",
     FIELD(bpw, struct assay_budget, assay_as_bpw), .commands = QUANTIZE,
     .traits = ASSAY_ONE_VALUE | ASSAY_CHOOSES_TYPES},
    {"--bpw", LIST(run.bpws, struct assay_budget, assay_as_bpw), .commands = RUN,
     .traits = ASSAY_COMMAS | ASSAY_CHOOSES_TYPES},
    {"--fast-on-cpu", NULL, NULL, "for a size, choose only among types that are fast on a CPU",
     SWITCH(fast_on_cpu), .commands = QUANTIZING},

    {"--imatrix", NULL, "FILE", "an importance matrix, in either format",
     TEXTS(imatrices), .commands = QUANTIZING,
     .traits = ASSAY_INPUT_FILE | ASSAY_CHOOSES_CALIBRATION,
     .group = "Calibration"},
    {"--calib", NULL, "TEXT", "calibrate on this text; self is the model's own",
     TEXT(params.calibration_text), .choices = "self sample", .commands = QUANTIZING,
     .traits = ASSAY_ONE_VALUE | ASSAY_INPUT_FILE | ASSAY_CHOOSES_CALIBRATION},
    {"--calib-chunks", NULL, "N",
     "and on so many chunks of it (" SPELL(ASSAY_DEFAULT_CALIBRATION_CHUNKS) "; on a GPU, up to " SPELL(ASSAY_GPU_CALIBRATION_CHUNKS) ")",
     COUNT(params.calibration_chunks, 1, MAX_COUNT), .commands = QUANTIZING},
    {"--effort", NULL, "LEVEL", "fast, normal or best (in run, and with a text: normal)",
     FIELD(params.effort, enum assay_effort, assay_as_effort), .choices = "fast normal best",
     .commands = QUANTIZING},
    {"--hadamard", NULL, NULL, "rotate the matrices; only a recent llama.cpp runs such a file",
     SWITCH(params.hadamard), .commands = QUANTIZING},
    {"--merge", NULL, NULL, "the arguments are imatrix files to add up",
     SWITCH(imatrix.merge), .commands = IMATRIX},

    {"--split-max-size", NULL, "SIZE", "write parts of at most SIZE, such as 45G",
     BYTES(params.split.most_bytes), .commands = WRITING,
     .group = "Writing files"},
    {"--split-max-tensors", NULL, "N", "write parts of at most N tensors",
     COUNT(params.split.most_tensors, 1, INT32_MAX), .commands = WRITING},
    {"--set", NULL, "KEY=[TYPE:]VALUE", "set a metadata key; repeatable",
     LIST(edits, struct assay_edit_option, assay_as_set_key), .commands = WRITING,
     .traits = ASSAY_ALWAYS_INHERITED},
    {"--override-kv", NULL, "KEY=TYPE:VALUE", "llama-quantize's name for --set",
     LIST(edits, struct assay_edit_option, assay_as_set_key), .commands = WRITING},
    {"--remove", NULL, "KEY", "remove a metadata key; repeatable",
     LIST(edits, struct assay_edit_option, assay_as_remove_key), .commands = WRITING,
     .traits = ASSAY_ALWAYS_INHERITED},
    {"--chat-template", NULL, "FILE", "replace the chat template",
     LIST(edits, struct assay_edit_option, assay_as_template_file), .commands = WRITING,
     .traits = ASSAY_ONE_VALUE | ASSAY_INPUT_FILE},
    {"--metadata", NULL, "FILE", "set keys from a JSON object; null removes",
     LIST(edits, struct assay_edit_option, assay_as_metadata_file), .commands = WRITING,
     .traits = ASSAY_INPUT_FILE},
    {"--in-place", NULL, NULL, "replace each file once its copy is whole",
     SWITCH(in_place), .commands = ASSAY_IN_EDIT},
    {"--allow-requantize", NULL, NULL, "quantize tensors that already are",
     SWITCH(params.allow_requantize), .commands = QUANTIZING},
    {"--mmproj", NULL, NULL, "write the multimodal projector, not the text model",
     SWITCH(mmproj), .commands = CONVERT},
    {"--adapter", NULL, NULL, "write a LoRA adapter alone, not merged into its base",
     SWITCH(adapter), .commands = CONVERT},
    {"--no-nextn", NULL, NULL, "leave out the checkpoint's MTP layers",
     SWITCH(no_nextn), .commands = CONVERT},
    {"--no-mmproj", NULL, NULL, "do not write the checkpoint's multimodal projector",
     SWITCH(run.no_mmproj), .commands = RUN},
    {"--dry-run", NULL, NULL, "write nothing; list what would be written, and its size",
     SWITCH(dry_run), .commands = CONVERT | QUANTIZE | SYNTH | ASSAY_IN_RUN},

    {"--text", NULL, "TEXT", "a file, wikitext2 or sample; run, ppl and kld take several",
     TEXT(text.name), .by_default = "wikitext2", .choices = "wikitext2 sample",
     .commands = RUN | PPL | KLD, .traits = ASSAY_FIRST_VALUE | ASSAY_INPUT_FILE,
     .group = "The text, and its chunks"},
    {"--text", TEXT(text.name), .commands = CHECK | IMATRIX | ASSAY_IN_TOKENIZE,
     .traits = ASSAY_ONE_VALUE | ASSAY_INPUT_FILE},
    {"--text", TEXT(text.name), .by_default = "sample", .commands = SYNTH,
     .traits = ASSAY_ONE_VALUE | ASSAY_INPUT_FILE},
    {"--no-chat", NULL, NULL, "do not also measure a chat model on its own answers",
     SWITCH(run.no_chat), .commands = RUN},
    {"--task", NULL, "FILE", "the multiple-choice questions",
     TEXT(tasks.file), .commands = TASKS, .traits = ASSAY_ONE_VALUE | ASSAY_INPUT_FILE},
    {"--questions", NULL, "N", "use only the first N questions",
     COUNT(tasks.questions, 1, INT32_MAX), .commands = TASKS},
    {"--text-field", NULL, "NAME", "read it as JSON Lines, with this member (text or messages)",
     TEXT(text.field), .commands = READING_TEXT | SYNTH, .traits = ASSAY_ONE_VALUE},
    {"--documents", NULL, NULL, "keep each chunk within one record, as within a folder's files",
     SWITCH(documents), .commands = PPL | KLD},
    {"--encoding", NULL, "NAME", "its encoding, as iconv names it (UTF-8)",
     TEXT(text.encoding), .commands = READING_TEXT | SYNTH | TASKS, .traits = ASSAY_ONE_VALUE},
    {"--raw", NULL, NULL, "keep a byte-order mark and CRs, as llama.cpp does",
     SWITCH(text.raw), .commands = READING_TEXT | SYNTH},
    {"--parse-special", NULL, NULL, "read <|im_start|> and the like as control tokens",
     SWITCH(text.parse_special), .commands = READING_TEXT | GENERATE},
    {"--ctx", "-c", "N", "tokens in a chunk ({}); with --memory, the server's context (8192)",
     COUNT(protocol.context, 4, ASSAY_MAX_CONTEXT), .by_default = "512",
     .commands = MEASURING | QUANTIZE | IMATRIX | BENCH},
    {"--ctx", COUNT(protocol.context, 1, INT32_MAX), .commands = SYNTH},
    {"--ctx", COUNT(protocol.context, 1, 1 << 24), .commands = FIT, .traits = ASSAY_ONE_VALUE},
    {"--chunks", NULL, "N", "use only the first N chunks",
     COUNT(protocol.wanted, 1, INT32_MAX), .commands = MEASURING | IMATRIX},
    {"--chunks", COUNT(bench.chunks, 0, MAX_COUNT), .commands = BENCH},
    {"--shard", NULL, "I/N", "take only part I (from 0) of N; assay report merges them",
     FIELD(shard, struct assay_shard, assay_as_shard), .commands = PPL | KLD | CHECK,
     .traits = ASSAY_ONE_VALUE},
    {"--score", NULL, "half|all", "the part of each chunk that is scored ({})",
     FIELD(protocol.score_all, bool, assay_as_score), .by_default = "half", .choices = "half all",
     .commands = RUN | PPL | KLD},
    {"--stride", NULL, "N", "start a chunk every N tokens, as Transformers' guide does",
     COUNT(protocol.stride, 1, ASSAY_MAX_CONTEXT), .commands = RUN | PPL | KLD},
    {"--retrieval", NULL, "N", "trials with planted facts (0; up to 20 on documents from -c 2048)",
     COUNT(retrieval, 0, 1000), .commands = KLD},

    {"--kv", NULL, "TYPE", "KV cache, such as q8_0 or turbo4, or K/V ({}; {} in fit)",
     LIST(kv.types, struct assay_kv, assay_as_kv), .by_default = "f16", .commands = RUNNING_A_MODEL,
     .traits = ASSAY_COMMAS,
     .group = "How the model runs"},
    {"--kv", LIST(kv.types, struct assay_kv, assay_as_kv), .by_default = "f16,q8_0,q4_0",
     .commands = FIT, .traits = ASSAY_COMMAS},
    {"--kv", FIELD(served_kv, struct assay_kv, assay_as_kv), .by_default = "f16",
     .commands = QUANTIZE, .traits = ASSAY_ONE_VALUE | ASSAY_NEVER_INHERITED},
    {"--kv-rotate", NULL, "on|off", "rotate keys and values before quantizing them ({})",
     LIST(kv.rotations, bool, assay_as_on_off), .by_default = "on", .choices = "on off",
     .commands = RUNNING_A_MODEL, .traits = ASSAY_COMMAS},
    {"--kv-tail", NULL, "N", "keep the newest N tokens of a quantized cache in f16 ({})",
     LIST(kv.tails, size_t, assay_as_count), .most = MAX_COUNT, .by_default = "0",
     .commands = RUNNING_A_MODEL, .traits = ASSAY_COMMAS},
    {"--base-kv", NULL, "TYPE", "the base model's KV cache ({})",
     FIELD(base_kv, struct assay_kv, assay_as_kv), .by_default = "f16",
     .commands = RUN | KLD | TASKS},
    {"--activations", NULL, "KIND", "exact, or rounded as by llama-cpu or llama-cuda",
     FIELD(exec.activations, enum assay_activation_rounding, assay_as_activations),
     .by_default = "exact",
     .choices = "exact llama-cpu llama-cuda", .commands = RUNNING_A_MODEL & ~RUN},
    {"--activations",
     FIELD(params.activations, enum assay_activation_rounding, assay_as_activations),
     .by_default = "llama-cpu", .commands = QUANTIZING},
    {"--engine", NULL, "BINDIR", "this llama.cpp build runs the model, with any flags after --",
     TEXT(engine.folder), .commands = ON_EITHER_ENGINE, .traits = ASSAY_ONE_VALUE},
    {"--engine-flag", NULL, "WORD", "one word of those flags, as for --slurm; repeatable",
     TEXTS(engine_flags), .commands = ON_EITHER_ENGINE},
    {"--ubatch", NULL, "N", "feed N tokens at a time, over a persistent cache",
     COUNT(exec.ubatch, 1, MAX_COUNT), .commands = MEASURING | BENCH},
    {"--ubatch", COUNT(exec.ubatch, 1, MAX_COUNT), .by_default = "512", .commands = GENERATE},
    {"--sequences", NULL, "N", "with --ubatch: chunks fed side by side (1)",
     COUNT(exec.sequences, 1, 64), .commands = MEASURING},
    {"--off", NULL, "SWITCH,...",
     "all, flash, split-kv, matvec, graphs, fusion, overlap, tensor-cores, chunked",
     FIELD(exec.off, unsigned, assay_as_off), .choices = "all", .commands = RUNNING_A_MODEL,
     .traits = ASSAY_COMMAS},

    {"--save", NULL, "RUN", "keep the distributions, for kld",
     TEXT(save), .commands = PPL, .traits = ASSAY_ONE_VALUE | ASSAY_RESULT_FILE,
     .group = "Results, and limits on them"},
    {"--save-logits", NULL, "FILE", "keep them in llama.cpp's format",
     TEXT(save_logits), .commands = PPL, .traits = ASSAY_ONE_VALUE | ASSAY_RESULT_FILE},
    {"--logits", NULL, "FILE", "judge a logits file of llama.cpp's; - is stdin",
     TEXT(logits), .commands = CHECK, .traits = ASSAY_ONE_VALUE},
    {"--llama-cpp", NULL, "BINDIR", "run this build's llama-perplexity, with any flags after --",
     TEXTS(builds), .commands = KLD | CHECK | SELFTEST},
    {"--switch", NULL, "SETTING", "NAME=VALUE, or flags, that may fix a build; repeatable",
     TEXTS(switches), .commands = KLD | CHECK},
    {"--max-kld", NULL, "X", "exit with 1 if a mean KLD is above X",
     REAL(gate_limits[ASSAY_MAX_KLD], 0, 1000000000), .commands = GATED},
    {"--max-chunk-kld", NULL, "X", "or that of any one chunk",
     REAL(gate_limits[ASSAY_MAX_CHUNK_KLD], 0, 1000000000), .commands = GATED},
    {"--max-ppl-ratio", NULL, "X", "or a perplexity over the base's",
     REAL(gate_limits[ASSAY_MAX_PPL_RATIO], 0, 1000000000), .commands = GATED},
    {"--report", NULL, "FILE", "write a report as .html, .md or .csv; repeatable",
     TEXTS(reports), .commands = PPL | KLD | CHECK, .traits = ASSAY_RESULT_FILE},

    {"--baseline", NULL, "N|all",
     "chunks that go to the CPU in a check ({}; in run, 2 for a dense model; 1 for a build, with a GPU)",
     FIELD(baseline, size_t, assay_as_count_or_all), .least = 1, .most = INT32_MAX,
     .by_default = "8", .commands = RUN | KLD | CHECK,
     .group = "Checks"},
    {"--repeat", NULL, "N", "run everything N times ({}; {} in bench)",
     COUNT(repeat, 1, 100000), .by_default = "1", .commands = KLD | CHECK | SELFTEST},
    {"--repeat", COUNT(repeat, 1, 1000), .by_default = "3", .commands = BENCH},
    {"--thorough", NULL, NULL, "also sweep caches, micro-batches, lengths and switches",
     SWITCH(thorough), .commands = CHECK},
    {"--timeout", NULL, "SECONDS",
     "of standing still; 0 for no limit ({}; " SPELL(ASSAY_LLAMA_TIMEOUT) " for llama.cpp)",
     REAL(timeout, 0, 1000000), .by_default = "60",
     .commands = ON_EITHER_ENGINE | CHECK | SELFTEST},
    {"--coredump", NULL, NULL, "keep a CUDA core dump of the first crash or hang",
     SWITCH(coredump), .commands = CHECK | SELFTEST},
    {"--evidence", NULL, "DIR", "for what a finding saves (in the cache)",
     TEXT(evidence), .commands = CHECK | SELFTEST},
    {"--replay", NULL, "FILE", "run only this operation or graph, which check saved",
     TEXT(selftest.replay), .commands = SELFTEST, .traits = ASSAY_ONE_VALUE},
    {"--cases", NULL, "N", "go round again, with other values, until N have run",
     COUNT(selftest.cases, 1, INT32_MAX), .commands = SELFTEST},
    {"--list", NULL, NULL, "name the cases, and run none",
     SWITCH(selftest.list), .commands = SELFTEST},

    {"--prompt", "-p", "WORDS", "the text to continue; repeatable, for a batch",
     TEXTS(generate.prompts), .commands = GENERATE,
     .group = "Prompts and generation"},
    {"--chat", NULL, NULL, "each prompt is a user's turn, in the model's chat template",
     SWITCH(generate.chat), .commands = GENERATE},
    {"--system", NULL, "WORDS", "with --chat: the system message",
     TEXT(generate.system), .commands = GENERATE, .traits = ASSAY_ONE_VALUE},
    {"--tools", NULL, "FILE", "with --chat: a JSON list of tools that the model may call",
     TEXT(generate.tools), .commands = GENERATE, .traits = ASSAY_ONE_VALUE | ASSAY_INPUT_FILE},
    {"--tokens", "-n", "N", "the most tokens to generate ({})",
     COUNT(generate.tokens, 1, MAX_COUNT), .by_default = "128", .commands = GENERATE},
    {"--tokens", COUNT(bench.decode, 0, MAX_COUNT), .commands = BENCH},
    {"--prompt-tokens", "-p", "N", "tokens in the prefill ({})",
     COUNT(bench.prefill, 0, MAX_COUNT), .by_default = "512", .commands = BENCH},
    {"--depth", "-d", "N", "tokens already in the cache ({})",
     COUNT(bench.depth, 0, MAX_COUNT), .by_default = "0", .commands = BENCH},
    {"--temperature", NULL, "T", "of sampling ({} with --seed; else 0, which is greedy)",
     REAL(generate.sampling.temperature, 0, 100), .by_default = "0.8", .commands = GENERATE},
    {"--top-k", NULL, "N", "sample among the N likeliest tokens ({})",
     COUNT(generate.sampling.top_k, 1, ASSAY_MAX_TOP_K), .by_default = "40", .commands = GENERATE},
    {"--ignore-eos", NULL, NULL, "do not stop at an end token",
     SWITCH(generate.ignore_eos), .commands = GENERATE},

    {"--shape", NULL, "NAME", "a preset, such as llama3-8b ({})",
     FIELD(synth.shape, const char *, assay_as_preset), .by_default = "tiny", .commands = SYNTH,
     .group = "The model's shape"},
    {"--family", NULL, "NAME", "another family than the preset's",
     FIELD(synth.family, const struct assay_family *, assay_as_family), .commands = SYNTH},
    {"--layers", NULL, "N", "number of layers",
     COUNT(synth.n_layers, 1, INT32_MAX), .commands = SYNTH},
    {"--width", NULL, "N", "hidden size",
     COUNT(synth.hidden_dim, 1, INT32_MAX), .commands = SYNTH},
    {"--ffn", NULL, "N", "feed-forward width",
     COUNT(synth.ffn_dim, 1, INT32_MAX), .commands = SYNTH},
    {"--heads", NULL, "N", "query heads",
     COUNT(synth.n_heads, 1, INT32_MAX), .commands = SYNTH},
    {"--kv-heads", NULL, "N", "key and value heads",
     COUNT(synth.n_kv_heads, 1, INT32_MAX), .commands = SYNTH},
    {"--head-size", NULL, "N", "values in a head (width / heads)",
     COUNT(synth.head_dim, 1, INT32_MAX), .commands = SYNTH},
    {"--experts", NULL, "N", "experts in a layer",
     COUNT(synth.n_experts, 1, INT32_MAX), .commands = SYNTH},
    {"--experts-used", NULL, "N", "experts that a token uses",
     COUNT(synth.n_experts_used, 1, INT32_MAX), .commands = SYNTH},
    {"--vocab", NULL, "N", "tokens in the vocabulary",
     COUNT(synth.vocab_size, 1, INT32_MAX), .commands = SYNTH},
    {"--mtp", NULL, NULL, "add a layer for multi-token prediction",
     SWITCH(synth.mtp), .commands = SYNTH},
    {"--hollow", NULL, NULL, "write only the header, of a sparse file whose weights are zeros",
     SWITCH(synth.hollow), .commands = SYNTH},
    {"--outlier", NULL, "FACTOR", "make one channel of each feed-forward network this much larger",
     REAL(synth.outlier, 1, 1000000000), .commands = SYNTH},

    {"--seed", NULL, "N", "seed of the random numbers ({})",
     COUNT(seed, 0, INT64_MAX), .by_default = "1", .commands = GENERATE | KLD,
     .group = "Random numbers"},
    {"--seed", COUNT(seed, 0, SIZE_MAX), .commands = SYNTH},
    {"--seed", COUNT(params.seed, 0, INT64_MAX), .commands = QUANTIZING},

    {"--memory", NULL, "SIZE", "what it may take of a GPU with a context of -c, such as 12GiB",
     BYTES(memory), .commands = FIT | QUANTIZE, .traits = ASSAY_ONE_VALUE | ASSAY_CHOOSES_TYPES,
     .group = "Running under llama-server"},
    {"--results", NULL, "FILE", "KLDs, as JSON of kld or run (report.json beside the files)",
     TEXT(fit.results), .commands = FIT, .traits = ASSAY_ONE_VALUE | ASSAY_INPUT_FILE},

    {"--prune", NULL, NULL, "remove what is listed",
     SWITCH(cache.prune), .commands = ASSAY_IN_CACHE,
     .group = "Pruning"},
    {"--older-than", NULL, "DAYS", "only what has not been used for so long",
     REAL(cache.older_than, 0, 100000), .commands = ASSAY_IN_CACHE},

    {"--device", NULL, "NAME", "{} (default), cpu, cuda or cuda:N; run takes a list",
     TEXT(device), .by_default = "auto", .choices = "auto cpu cuda",
     .commands = (RUNNING_A_MODEL & ~RUN) | QUANTIZE | IMATRIX | SELFTEST | SYNTH,
     .group = "Devices"},
    {"--device", TEXTS(run.devices), .commands = RUN, .traits = ASSAY_COMMAS},
    {"--gpu-memory", NULL, "SIZE", "the most to take, such as 4GiB (what is free)",
     BYTES(gpu_memory), .commands = MEASURING | QUANTIZE | IMATRIX | BENCH | TASKS},
    {"--threads", NULL, "N", "CPU threads (all)",
     COUNT(threads, 1, 1024), .commands = ASSAY_IN_ALL},

    {"--json", NULL, "FILE", "write the result as JSON; - is stdout",
     TEXT(json), .commands = ASSAY_IN_ALL, .traits = ASSAY_ONE_VALUE | ASSAY_RESULT_FILE,
     .group = "Every command"},
    {"--force", NULL, NULL, "replace existing outputs (never an input)",
     SWITCH(force), .commands = ASSAY_IN_ALL},
    {"--help", "-h", NULL, "show this",
     SWITCH(help), .commands = ASSAY_IN_ALL},
    {0},
};
/* clang-format on */

bool assay_next_option(const struct assay_option **option, unsigned commands)
{
    const struct assay_option *next = *option ? *option + 1 : assay_options;
    while (next->name && !(next->commands & commands))
        next++;
    *option = next;
    return next->name != NULL;
}

const struct assay_option *assay_main_row(const struct assay_option *option)
{
    while (!option->help)
        option--;
    return option;
}

const char *assay_option_group(const struct assay_option *option)
{
    while (!option->group)
        option--;
    return option->group;
}

const char *assay_option_default(const struct assay_option *option)
{
    return option->by_default ? option->by_default : assay_main_row(option)->by_default;
}

void assay_append_option_help(struct assay_buffer *out, const struct assay_option *option)
{
    const struct assay_option *row = assay_main_row(option);
    const char *rest = row->help;
    for (const char *mark; (mark = strstr(rest, "{}")); rest = mark + 2) {
        assay_buffer_append(out, rest, (size_t)(mark - rest));
        assay_buffer_puts(out, assay_option_default(row++));
    }
    assay_buffer_puts(out, rest);
}
