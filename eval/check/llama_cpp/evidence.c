
#include "eval/check/llama_cpp/evidence.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "base/output.h"
#include "base/version.h"
#include "eval/check/llama_cpp/saved_graph.h"
#include "eval/reports/document.h"

/* The name has the operation, and a hash that tells faults, models and builds apart. */
static int name_evidence(struct assay_build_fault *fault, const struct assay_build_job *job,
                         const struct assay_buffer *graph, struct assay_error *err)
{
    char op[sizeof fault->found.site.op];
    snprintf(op, sizeof op, "%s", fault->found.site.op[0] ? fault->found.site.op : "graph");
    for (char *letter = op; *letter; letter++)
        if (!isalnum((unsigned char)*letter))
            *letter = '_';
    uint64_t hash = XXH3_64bits_withSeed(job->llama.model, strlen(job->llama.model),
                                         (uint64_t)fault->found.site.layer << 8 | fault->cause);
    hash = XXH3_64bits_withSeed(job->llama.folder, strlen(job->llama.folder), hash);
    hash = XXH3_64bits_withSeed(graph->data, graph->size, hash);
    return assay_path(fault->evidence, err, "%s/%s-%012" PRIx64, job->request->evidence, op,
                      hash >> 16);
}

int assay_save_graph(struct assay_build_fault *fault, const struct assay_build_job *job,
                     const struct assay_probe *probe, struct assay_error *err)
{
    struct assay_buffer graph = {0};
    char path[PATH_MAX];
    int status = -1;
    fault->has_graph = false;
    if (probe && assay_probe_read_data(&graph, probe, err) != 0)
        goto done;
    fault->has_graph = probe && !assay_saved_graph_problem(&graph);
    if (name_evidence(fault, job, &graph, err) != 0)
        goto done;
    if (fault->has_graph && (assay_path(path, err, "%s.graph", fault->evidence) != 0 ||
                             assay_saved_graph_write(path, &graph, err) != 0))
        goto done;
    status = 0;
done:
    assay_buffer_free(&graph);
    return status;
}

/* Appends `text` with only the last part of each word that is a path. */
static void append_without_folders(struct assay_buffer *out, const char *text)
{
    while (*text) {
        const size_t size = assay_max(strcspn(text, " "), 1);
        const char *slash = memrchr(text, '/', size), *kept = slash ? slash + 1 : text;
        assay_buffer_append(out, kept, (size_t)(text + size - kept));
        text += size;
    }
}

/* A code block, made by indenting, so that nothing in the text can end it. */
static void add_code(struct assay_document *document, const char *text)
{
    assay_buffer_puts(&document->text, "\n");
    for (const char *line = text; *line; line += *line == '\n') {
        const size_t size = strcspn(line, "\n");
        assay_buffer_puts(&document->text, "    ");
        assay_append_printable_lines(&document->text, line, size);
        assay_buffer_puts(&document->text, "\n");
        line += size;
    }
}

static void add_row(struct assay_document *document, const char *name, const char *value)
{
    assay_cell(document, "%s", name);
    assay_cell(document, "%s", *value ? value : "not known");
}

/* NVIDIA's driver names itself in /proc. A Vulkan driver is named in the device's description. */
static void add_driver(struct assay_document *document)
{
    struct assay_buffer version = {0};
    struct assay_error ignored;
    if (assay_read_file(&version, "/proc/driver/nvidia/version", 1 << 16, &ignored) == 0 &&
        version.data) {
        /* The name of the host that built the driver follows in parentheses. */
        version.data[strcspn(version.data, "(\n")] = '\0';
        add_row(document, "driver", version.data);
    }
    assay_buffer_free(&version);
}

static void add_setting(struct assay_document *document, const struct assay_build_job *job,
                        const struct assay_build_sweep *sweep)
{
    struct assay_buffer flags = {0};
    assay_table_begin(document, "ll", "what|which");
    add_row(document, "build", job->totals->version);
    for (size_t i = 0; i < job->totals->backend_count; i++)
        add_row(document, job->totals->backends[i].name, job->totals->backends[i].description);
    add_driver(document);
    add_row(document, "model", assay_base_name(job->llama.model));
    assay_buffer_printf(&flags, "%s%s", sweep->kept.label,
                        !sweep->flags[0] && job->llama.flag_count ? " --" : "");
    for (size_t i = 0; i < job->llama.flag_count; i++)
        assay_buffer_printf(&flags, " %s", assay_base_name(job->llama.flags[i]));
    add_row(document, "assay check's flags", flags.failed ? "" : flags.data);
    add_row(document, "assay", assay_version_text);
    assay_table_end(document);
    assay_buffer_free(&flags);
}

static void add_commands(struct assay_document *document, const struct assay_build_fault *fault)
{
    struct assay_buffer command = {0};
    const char *name = assay_base_name(fault->evidence);
    if (fault->has_graph) {
        assay_paragraph(document,
                        "The attached graph has the real inputs. This runs it in any build:");
        assay_buffer_printf(&command, "assay selftest --replay %s.graph --llama-cpp build/bin",
                            name);
        add_code(document, command.failed ? "" : command.data);
    }
    if (fault->found.test_lines[0]) {
        assay_paragraph(document,
                        "The same shapes, one operation at a time and with random data, as "
                        "this build numbers its operations:");
        command.size = 0;
        assay_buffer_printf(&command, "test-backend-ops -b %s --test-file %s.txt",
                            fault->found.site.backend, name);
        add_code(document, command.failed ? "" : command.data);
        assay_paragraph(document, "That file holds:");
        add_code(document, fault->found.test_lines);
    }
    assay_buffer_free(&command);
}

static int write_beside(const struct assay_build_fault *fault, const char *ending,
                        const struct assay_buffer *content, struct assay_error *err)
{
    char path[PATH_MAX];
    if (assay_buffer_check(content, err) != 0 ||
        assay_path(path, err, "%s%s", fault->evidence, ending) != 0 ||
        assay_make_parent(path, err) != 0)
        return -1;
    return assay_write_file(path, content, true, err);
}

int assay_save_report(const struct assay_build_fault *fault, const struct assay_build_job *job,
                      const struct assay_build_sweep *sweep, const char *summary,
                      struct assay_error *err)
{
    struct assay_document document = {.medium = ASSAY_MARKDOWN};
    struct assay_buffer reason = {0}, lines = {0};
    assay_append_fault_reason(&lines, fault);
    append_without_folders(&reason, lines.failed ? "" : lines.data);
    lines.size = 0;
    assay_heading(&document, 1, "%s", summary);
    assay_paragraph(&document, "Found by assay check, in %s: %s.", sweep->purpose,
                    reason.data ? reason.data : "");
    add_setting(&document, job, sweep);
    if (fault->found.nodes[0])
        add_code(&document, fault->found.nodes);
    add_commands(&document, fault);
    assay_document_end(&document);
    assay_buffer_puts(&lines, fault->found.test_lines);

    int status = write_beside(fault, ".md", &document.text, err);
    if (status == 0 && lines.size)
        status = write_beside(fault, ".txt", &lines, err);
    assay_document_free(&document);
    assay_buffer_free(&reason);
    assay_buffer_free(&lines);
    return status;
}
