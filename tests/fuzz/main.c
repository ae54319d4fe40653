/* libFuzzer's way in. scripts/fuzz builds it, and names the target in the environment. */
#include <string.h>

#include "base/file.h"
#include "tests/fuzz/targets.h"

int LLVMFuzzerTestOneInput(const char *data, size_t size);

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    static const struct fuzz_target *target;
    if (!target) {
        const char *name = assay_setting("ASSAY_FUZZ_TARGET");
        for (target = fuzz_targets; target->name && name && strcmp(target->name, name) != 0;)
            target++;
        if (!name || !target->name)
            abort();
        fuzz_start();
    }
    target->run((struct assay_string){data, size});
    return 0;
}
