#include "kernels/audit/evidence.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/packet.h"
#include "base/text.h"
#include "kernels/audit/validate.h"
#include "kernels/audit/words.h"

static const struct assay_packet_kind kind = {"assay-op", 2, "a saved operation", (size_t)16 << 30};

/* Then the held rows of each operand that is read, in order. */
struct header {
    char name[64], kernel[32];
    int64_t layer;
    uint64_t operands; /* a bit for each that is there */
    uint64_t first_row, rows;
    uint64_t words[ASSAY_OP_WORDS];
};

int assay_evidence_save(char name[96], const struct assay_snapshot *snapshot, const char *folder,
                        struct assay_error *err)
{
    struct header header = {.layer = snapshot->op.layer,
                            .first_row = snapshot->window.first,
                            .rows = snapshot->window.count};
    snprintf(header.name, sizeof header.name, "%s", snapshot->name);
    snprintf(header.kernel, sizeof header.kernel, "%s", snapshot->kernel);
    assay_op_to_words(header.words, &snapshot->op);
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++)
        header.operands |= (uint64_t)(assay_op_operand(&snapshot->op, id).data != NULL) << id;

    struct assay_buffer content = {0};
    assay_buffer_append(&content, &header, sizeof header);
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++)
        assay_buffer_append(&content, snapshot->operands[id].before.data,
                            snapshot->operands[id].before.size);
    char path[PATH_MAX];
    snprintf(name, 96, "%s-%012" PRIx64 ".op", snapshot->kernel,
             (uint64_t)XXH3_64bits(content.data, content.size) >> 16);
    int status = assay_path(path, err, "%s/%s", folder, name);
    if (status == 0)
        status = assay_packet_write(path, &kind, &content, err);
    assay_buffer_free(&content);
    return status;
}

/* Returns what is wrong with the content, or NULL. */
static const char *unpack(struct assay_snapshot *snapshot, const struct assay_buffer *content,
                          struct assay_error *err)
{
    struct header header = {0};
    size_t at = sizeof header;
    if (content->size < at)
        return "it ends early";
    memcpy(&header, content->data, at);
    assay_printable(snapshot->name, sizeof snapshot->name, header.name,
                    strnlen(header.name, sizeof header.name));
    assay_printable(snapshot->kernel, sizeof snapshot->kernel, header.kernel,
                    strnlen(header.kernel, sizeof header.kernel));
    snapshot->window = (struct assay_range){header.first_row, header.rows};
    snapshot->op.layer = header.layer;
    if (!assay_op_from_words(&snapshot->op, header.words))
        return "it has an unknown kind, type or operand";
    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        if (!(header.operands >> id & 1))
            continue;
        if (!assay_operand_info(&snapshot->op, id)->use)
            return "it has an unknown kind, type or operand";
        assay_op_point(&snapshot->op, id, snapshot); /* any address says that it is present */
    }
    if (!assay_sizes_are_valid(snapshot))
        return "its sizes do not fit together";

    for (enum assay_operand_id id = 0; id < ASSAY_OPERAND_LIMIT; id++) {
        struct assay_buffer *held = &snapshot->operands[id].before;
        if (id == ASSAY_OPERAND_OUT && !assay_indices_are_valid(snapshot))
            return "its indices point outside its matrices";
        if (assay_snapshot_operand_bytes(snapshot, id) > content->size - at)
            return "it ends early";
        if (assay_snapshot_open_operand(snapshot, id, err) != 0)
            return "it does not fit in memory";
        memcpy(held->data, content->data + at, held->size);
        at += held->size;
    }
    return at == content->size ? NULL : "it is too long";
}

int assay_evidence_load(struct assay_snapshot *snapshot, const char *path, struct assay_error *err)
{
    struct assay_buffer content = {0};
    int status = assay_packet_read(&content, path, &kind, err);
    if (status == 0) {
        const char *problem = unpack(snapshot, &content, err);
        if (problem)
            status = assay_fail(err, "%s cannot be replayed: %s", path, problem);
    }
    assay_buffer_free(&content);
    return status;
}
