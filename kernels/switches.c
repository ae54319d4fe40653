#include "kernels/switches.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

const char *const assay_switch_names[] = {"split-kv", "flash",        "matvec",  "graphs", "fusion",
                                          "overlap",  "tensor-cores", "chunked", NULL};

int assay_switch_parse(unsigned *set, const char *name, struct assay_error *err)
{
    unsigned found = strcasecmp(name, "all") == 0 ? ASSAY_ALL_SWITCHES : 0;
    for (unsigned bit = 0; assay_switch_names[bit]; bit++)
        found |= (unsigned)(strcasecmp(name, assay_switch_names[bit]) == 0) << bit;
    *set |= found;
    char known[96];
    if (!found)
        return assay_fail(err, "unknown switch '%s': expected all, or some of %s", name,
                          assay_switches_text(known, ASSAY_ALL_SWITCHES));
    return 0;
}

char *assay_switches_text(char out[96], unsigned set)
{
    *out = '\0';
    for (unsigned bit = 0; assay_switch_names[bit]; bit++)
        if (set >> bit & 1)
            snprintf(out + strlen(out), 96 - strlen(out), "%s%s", *out ? "," : "",
                     assay_switch_names[bit]);
    return out;
}
