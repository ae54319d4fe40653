/* Stands in for libcupti.so, with the real one's types. Preloaded too, it makes the CPU back end
 * call itself CUDA0, and report two launches whenever it is waited for. */
#include <cupti.h>
#include <dlfcn.h>
#include <string.h>

enum {
    NAME_SLOT = 1,
    SYNCHRONIZE_SLOT = 8,
};

static CUpti_CallbackFunc subscribed;
static int is_enabled;

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback,
                           void *userdata)
{
    (void)userdata;
    *subscriber = NULL;
    subscribed = callback;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle subscriber,
                              CUpti_CallbackDomain domain)
{
    (void)subscriber;
    is_enabled = enable && domain == CUPTI_CB_DOMAIN_DRIVER_API;
    return CUPTI_SUCCESS;
}

static void call(const char *function, const char *symbol)
{
    CUpti_CallbackData data = {.functionName = function, .symbolName = symbol};
    for (data.callbackSite = CUPTI_API_ENTER; is_enabled && data.callbackSite <= CUPTI_API_EXIT;
         data.callbackSite++)
        subscribed(NULL, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &data);
}

static void launch(void *backend)
{
    (void)backend;
    call("cuLaunchKernel", "_Z13quantize_q8_1PKfPvl");
    call("cuMemcpyAsync", "not a kernel");
    call("cuLaunchKernelEx", "_Z9mul_mat_qIL9ggml_type12ELi64ELb0EEvPKcPf");
}

static const char *name(void *backend)
{
    (void)backend;
    return "CUDA0";
}

int ggml_backend_sched_graph_compute_async(void *scheduler, void *graph)
{
    void **backend =
        ((void **(*)(void *, int))dlsym(RTLD_NEXT, "ggml_backend_sched_get_backend"))(scheduler, 0);
    backend[NAME_SLOT] = (void *)name;
    backend[SYNCHRONIZE_SLOT] = (void *)launch;
    return ((int (*)(void *, void *))dlsym(RTLD_NEXT, __func__))(scheduler, graph);
}
