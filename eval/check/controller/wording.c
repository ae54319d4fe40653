#include "eval/check/controller/wording.h"

#include <math.h>

#include "kernels/ops/info.h"
#include "kernels/switches.h"

void assay_append_site(struct assay_buffer *out, const struct assay_site *site)
{
    const char *kind = assay_ops[site->kind]->name;
    if (site->layer >= 0)
        assay_buffer_printf(out, "layer %ld, ", site->layer);
    assay_buffer_puts(out, kind);
    if (strcmp(kind, site->name) != 0)
        assay_buffer_printf(out, " (%s)", site->name);
    assay_buffer_printf(out, ", kernel %s", site->kernel);
}

static void append_workaround(struct assay_buffer *out, unsigned workaround)
{
    static const char *const phrases[] = {"split-KV attention",
                                          "flash attention",
                                          "matmuls from the blocks",
                                          "graphs",
                                          "fusion",
                                          "overlap",
                                          "tensor cores",
                                          "chunked recurrences"};
    _Static_assert(ASSAY_ALL_SWITCHES + 1 == 1 << ASSAY_COUNT(phrases), "each switch has a phrase");
    char names[96];
    if (!workaround) {
        assay_buffer_puts(out, "; no switch avoids it");
        return;
    }
    assay_buffer_puts(out, "; passes with ");
    for (unsigned bit = 0; bit < ASSAY_COUNT(phrases); bit++)
        if (workaround >> bit & 1)
            assay_buffer_printf(out, "%s%s", phrases[bit],
                                workaround >> (bit + 1) ? " and " : " off");
    assay_buffer_printf(out, " (--off %s)", assay_switches_text(names, workaround));
}

void assay_append_summary(struct assay_buffer *out, const struct assay_chunk_check *chunk,
                          size_t index)
{
    const struct assay_finding *finding = &chunk->finding;
    if (finding->whole_batch)
        assay_buffer_printf(out, "one of chunks %zu to %zu ", finding->first_chunk,
                            finding->first_chunk + finding->chunk_count - 1);
    else
        assay_buffer_printf(out, "chunk %zu ", index);
    assay_buffer_printf(out, "%s: ", assay_failure_verb(chunk));
    if (finding->site.known)
        assay_append_site(out, &finding->site);
    else
        assay_buffer_puts(out,
                          finding->cause == ASSAY_MISSCORED ? "score" : "no operation is to blame");
    if (finding->runs && finding->bad_runs == finding->runs && !finding->repeatable)
        assay_buffer_printf(out, ", wrong in all %zu runs, with bits that vary", finding->runs);
    else if (finding->runs)
        assay_buffer_printf(out, ", %srepeatable (%zu of %zu runs)",
                            finding->repeatable ? "" : "not ", finding->bad_runs, finding->runs);
    if (finding->workaround_sought)
        append_workaround(out, finding->workaround);
}

static void append_broken(struct assay_buffer *out, const struct assay_chunk_check *chunk)
{
    assay_buffer_puts(out, "; the first value that is not finite is ");
    if (chunk->broken_position >= 0)
        assay_buffer_printf(out, "at token %ld ", chunk->broken_position);
    assay_buffer_puts(out, "in ");
    assay_append_site(out, &chunk->broken);
}

void assay_append_reason(struct assay_buffer *out, const struct assay_chunk_check *chunk)
{
    static const char *const reasons[] = {
        [ASSAY_OUT_OF_BOUND] = "in a replay its result is wholly wrong",
        [ASSAY_BITS_DIFFER] = "it is the first operation whose bits differ between runs",
        [ASSAY_NOT_FINITE] = "its result is not finite, nor is the reference's in that type",
        [ASSAY_BATCH_MATTERS] =
            "it is the first operation whose bits differ when the chunk runs alone",
        [ASSAY_MISSCORED] = "the device scores its own logits wrongly",
        [ASSAY_UNEXPLAINED] =
            "its KLD is well above the floor, though every replayed operation is within its bound",
    };
    const struct assay_finding *finding = &chunk->finding;
    if (finding->cause >= ASSAY_CRASH)
        assay_buffer_puts(out, finding->detail);
    else if (finding->cause == ASSAY_UNEXPLAINED && chunk->judge == ASSAY_BY_CPU &&
             isnan(chunk->baseline_ppl))
        assay_buffer_puts(out, "the CPU baseline itself is not finite");
    else if (finding->cause == ASSAY_OUT_OF_BOUND && isfinite(finding->excess))
        assay_buffer_printf(out,
                            "in a replay its relative error is %.2g, which is %.3g times its bound",
                            finding->error, finding->excess);
    else if (finding->cause == ASSAY_OUT_OF_BOUND && isfinite(finding->error))
        assay_buffer_printf(out, "in a replay its relative error is %.2g, where it must be exact",
                            finding->error);
    else
        assay_buffer_puts(out, reasons[finding->cause]);
    if (finding->cause == ASSAY_OUT_OF_BOUND && finding->position >= 0)
        assay_buffer_printf(out, ", at token %ld", finding->position);
    if (chunk->broken.known)
        append_broken(out, chunk);
}
