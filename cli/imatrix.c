#include <math.h>

#include "cli/command.h"

/* Lists only the stacks of experts that have a gap. */
static void print(struct assay_document *document, const json_t *result)
{
    const json_t *entries = json_object_get(result, "entries"), *entry;
    double all_experts = 0, all_seen = 0, least_tokens = INFINITY;
    size_t index;
    json_array_foreach (entries, index, entry) {
        const double experts = assay_json_real(entry, "matrices"),
                     seen = assay_json_real(entry, "matrices_seen");
        if (experts < 2)
            continue;
        least_tokens = fmin(least_tokens, assay_json_real(entry, "least_tokens"));
        all_experts += experts;
        all_seen += seen;
        if (seen < experts)
            assay_paragraph(document, "%s: only %.0f of %.0f experts saw a token.",
                            assay_json_text(entry, "name", ""), seen, experts);
    }
    if (all_experts)
        assay_paragraph(
            document,
            "Coverage: %.0f of %.0f expert matrices (%.1f%%); the least used saw %.0f tokens.",
            all_seen, all_experts, 100 * all_seen / all_experts, least_tokens);
    assay_paragraph(document, "Wrote %s: %zu entries from %.0f chunks.",
                    assay_json_text(result, "path", ""), json_array_size(entries),
                    assay_json_real(result, "chunk_count"));
}

const struct command command_imatrix = {
    .api = &assay_command_imatrix,
    .summary = "Collect an importance matrix, or merge several",
    .examples = "model-BF16.gguf --text calibration.txt --chunks 128 -o imatrix.gguf\n"
                "--merge a.gguf b.dat -o both.gguf",
    .print = print,
};
