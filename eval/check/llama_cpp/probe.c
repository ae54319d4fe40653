#include "eval/check/llama_cpp/probe.h"

#include <fcntl.h>
#include <omp.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/output.h"
#include "base/scratch_file.h"
#include "kernels/device.h"

static void list_weights(struct assay_probe_page *page, const struct assay_source *file)
{
    struct assay_probe_weight *weights = assay_probe_weights(page);
    const char *path = NULL;
    memcpy(assay_probe_paths(page), file->files.data, file->files.size);
    for (size_t part = 0; assay_next_word(&path, &file->files); part++)
        for (size_t i = 0; i < file->tensor_count; i++) {
            const struct assay_tensor *tensor = &file->tensors[i];
            if (tensor->origin != part)
                continue;
            weights[i] = (struct assay_probe_weight){.type = tensor->type->id,
                                                     .offset = tensor->offset,
                                                     .bytes = tensor->bytes,
                                                     .path = (size_t)(path - file->files.data)};
            memcpy(weights[i].name, tensor->name, sizeof weights[i].name);
        }
}

int assay_probe_open(struct assay_probe *probe, struct assay_probe_plan plan,
                     const struct assay_token_span *spans, const struct assay_source *file,
                     struct assay_error *err)
{
    char library[PATH_MAX];
    plan.weight_count = file ? file->tensor_count : 0;
    plan.threads = (size_t)omp_get_max_threads();
    if (assay_find_module(library, "assay-probe.so", err) != 0)
        return -1;
    *probe = (struct assay_probe){.bytes = sizeof *probe->page + plan.span_count * sizeof *spans +
                                           plan.weight_count * sizeof(struct assay_probe_weight) +
                                           (file ? file->files.size : 0),
                                  .page_fd = memfd_create("assay-page", MFD_CLOEXEC),
                                  .data_fd = memfd_create("assay-data", MFD_CLOEXEC),
                                  .library_fd = open(library, O_RDONLY | O_CLOEXEC)};
    void *page = MAP_FAILED;
    if (probe->data_fd >= 0 && probe->library_fd >= 0 &&
        ftruncate(probe->page_fd, (off_t)probe->bytes) == 0)
        page = mmap(NULL, probe->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, probe->page_fd, 0);
    if (page == MAP_FAILED)
        return assay_fail_errno(err, "cannot prepare %s", library);
    probe->page = page;
    memcpy(probe->page->magic, ASSAY_PROBE_MAGIC, sizeof probe->page->magic);
    probe->page->bytes = sizeof *probe->page;
    probe->page->plan = plan;
    if (plan.span_count)
        memcpy(assay_probe_spans(page), spans, plan.span_count * sizeof *spans);
    if (file)
        list_weights(page, file);
    return 0;
}

void assay_probe_close(struct assay_probe *probe)
{
    if (probe->page)
        munmap(probe->page, probe->bytes);
    if (probe->bytes) {
        close(probe->page_fd);
        close(probe->data_fd);
        close(probe->library_fd);
    }
    *probe = (struct assay_probe){0};
}

#define END_TEXT(array) ((array)[sizeof(array) - 1] = '\0')

static void sanitize_site(struct assay_probe_site *site)
{
    END_TEXT(site->backend);
    END_TEXT(site->op);
    END_TEXT(site->tensor);
    END_TEXT(site->fusion);
    for (size_t i = 0; i < ASSAY_PROBE_SITE_KERNELS; i++)
        END_TEXT(site->kernels[i]);
}

void assay_probe_sanitize(struct assay_probe *probe)
{
    struct assay_probe_page *page = probe->page;
    if (!page)
        return;
    END_TEXT(page->problem);
    END_TEXT(page->version);
    END_TEXT(page->no_cupti);
    sanitize_site(&page->site);
    page->backend_count = assay_min(page->backend_count, ASSAY_PROBE_MAX_BACKENDS);
    page->tally_count = assay_min(page->tally_count, ASSAY_PROBE_MAX_TALLIES);
    page->kernel_count = assay_min(page->kernel_count, ASSAY_PROBE_MAX_KERNELS);
    page->finding_count = assay_min(page->finding_count, ASSAY_PROBE_MAX_FINDINGS);
    for (size_t i = 0; i < page->backend_count; i++) {
        END_TEXT(page->backends[i].name);
        END_TEXT(page->backends[i].description);
    }
    for (struct assay_probe_tally *at = page->tallies; at < page->tallies + page->tally_count;
         at++) {
        END_TEXT(at->backend);
        END_TEXT(at->op);
        END_TEXT(at->type);
        at->precision = (enum assay_precision)assay_min(at->precision, ASSAY_FP4_ACTIVATIONS);
    }
    for (size_t i = 0; i < page->kernel_count; i++)
        END_TEXT(page->kernels[i]);
    for (size_t i = 0; i < ASSAY_PROBE_MAX_FINDINGS; i++) {
        sanitize_site(&page->findings[i].site);
        END_TEXT(page->findings[i].nodes);
        END_TEXT(page->findings[i].test_lines);
    }
}

int assay_probe_read_data(struct assay_buffer *out, const struct assay_probe *probe,
                          struct assay_error *err)
{
    const struct assay_input data = {.path = (char *)"the probe's data",
                                     .fd = probe->data_fd,
                                     .size = (uint64_t)lseek(probe->data_fd, 0, SEEK_END)};
    if (assay_buffer_resize(out, data.size, err) != 0)
        return -1;
    return assay_input_read(&data, out->data, 0, data.size, err);
}

int assay_probe_write_data(const struct assay_probe *probe, const struct assay_buffer *data,
                           struct assay_error *err)
{
    const struct assay_input file = {.path = (char *)"the probe's data", .fd = probe->data_fd};
    return assay_scratch_file_write(&file, 0, data->data, data->size, err);
}
