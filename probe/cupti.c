#include "probe/cupti.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "probe/support.h"

/* CUPTI's numbers, and the start of its CUpti_CallbackData. */
enum {
    DRIVER_DOMAIN = 1,
    ENTERING = 0,
};

struct call {
    int site;
    const char *function;
    const void *params;
    void *result;
    const char *symbol;
};

typedef void callback(void *user, int domain, uint32_t id, const struct call *call);
typedef int subscribe_function(void **subscriber, callback *on_call, void *user);
typedef int enable_function(uint32_t enable, void *subscriber, int domain);
typedef char *demangler(const char *name, char *out, size_t *size, int *status);

/* "void f<(ggml_type)12, 8>(float*)" becomes "f<12,8>". */
static void shorten(char out[ASSAY_PROBE_KERNEL_NAME], const char *name)
{
    static const char hidden[] = "(anonymous namespace)::";
    size_t used = 0;
    int depth = 0;
    name += strncmp(name, "void ", 5) == 0 ? 5 : 0;
    for (; *name && used + 1 < ASSAY_PROBE_KERNEL_NAME; name++) {
        if (strncmp(name, hidden, strlen(hidden)) == 0)
            name += strlen(hidden) - 1;
        else if (*name == '(' && (depth == 0 || !strchr(name, ')')))
            break;
        else if (*name == '(')
            name = strchr(name, ')');
        else if (*name != ' ' || (used && out[used - 1] != ','))
            out[used++] = *name;
        depth += (*name == '<') - (*name == '>');
    }
    out[used] = '\0';
}

static void record_launch(const char *symbol)
{
    static demangler *demangle;
    struct assay_probe_page *page = probe_page;
    if (!demangle)
        demangle = (demangler *)dlsym(RTLD_DEFAULT, "__cxa_demangle");
    char *plain = NULL;
    if (demangle && strncmp(symbol, "_Z", 2) == 0)
        plain = demangle(symbol, NULL, NULL, NULL);
    char *name = page->site.kernels[page->site.kernel_count % ASSAY_PROBE_SITE_KERNELS];
    shorten(name, plain ? plain : symbol);
    page->site.kernel_count++;
    free(plain);

    size_t at = 0;
    while (at < page->kernel_count && strcmp(page->kernels[at], name) != 0)
        at++;
    if (at == page->kernel_count && at < ASSAY_PROBE_MAX_KERNELS)
        probe_set_text(page->kernels[page->kernel_count++], ASSAY_PROBE_KERNEL_NAME, name);
}

static void on_call(void *user, int domain, uint32_t id, const struct call *call)
{
    (void)user;
    (void)id;
    if (domain == DRIVER_DOMAIN && call->site == ENTERING &&
        probe_page->activity == ASSAY_IN_RANGE && call->function &&
        (strncmp(call->function, "cuLaunchKernel", 14) == 0 ||
         strncmp(call->function, "cuLaunchCooperativeKernel", 25) == 0) &&
        call->symbol)
        record_launch(call->symbol);
}

static void *load_cupti(void)
{
    static const char *const folders[] = {"", "/usr/local/cuda/lib64/",
                                          "/usr/local/cuda/extras/CUPTI/lib64/",
                                          "/opt/cuda/extras/CUPTI/lib64/"};
    static const char *const endings[] = {"", ".13", ".12"};
    void *library = NULL;
    for (size_t i = 0; !library && i < ASSAY_COUNT(folders) * ASSAY_COUNT(endings); i++) {
        char path[128];
        snprintf(path, sizeof path, "%slibcupti.so%s", folders[i / ASSAY_COUNT(endings)],
                 endings[i % ASSAY_COUNT(endings)]);
        library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
    return library;
}

void probe_start_cupti(void)
{
    static bool has_tried;
    if (has_tried)
        return;
    has_tried = true;
    void *library = load_cupti(), *subscriber;
    subscribe_function *subscribe = NULL;
    enable_function *enable = NULL;
    if (library) {
        subscribe = (subscribe_function *)dlsym(library, "cuptiSubscribe");
        enable = (enable_function *)dlsym(library, "cuptiEnableDomain");
    }
    if (!subscribe || !enable) {
        PROBE_APPEND(probe_page->no_cupti,
                     "libcupti.so was not found; add its folder to LD_LIBRARY_PATH");
        return;
    }
    int code = subscribe(&subscriber, on_call, NULL);
    if (!code)
        code = enable(1, subscriber, DRIVER_DOMAIN);
    if (code)
        PROBE_APPEND(probe_page->no_cupti, "CUPTI refused, with its code %d", code);
}
