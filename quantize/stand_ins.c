#include "quantize/stand_ins.h"

#include <stdio.h>
#include <string.h>

static bool are_related(enum assay_role a, enum assay_role b, enum assay_relation relation)
{
    const struct assay_role_info *x = &assay_roles[a], *y = &assay_roles[b];
    if (a == b || !x->reads || !y->reads)
        return false;
    if (a == ASSAY_FFN_GATE_UP || b == ASSAY_FFN_GATE_UP) /* no family has both forms */
        return false;
    if (relation == ASSAY_SAME_ROWS)
        return x->within == b || y->within == a;
    return x->reads == y->reads && x->rather == y->rather && x->stack == y->stack;
}

void assay_list_stand_ins(struct assay_stand_ins *out, const char *name,
                          enum assay_relation relation)
{
    snprintf(out->names[0], ASSAY_NAME_BYTES, "%s", name);
    out->count = 1;
    if (!assay_ends_with(name, ".weight"))
        return;
    const size_t end = strlen(name) - strlen(".weight");
    size_t start = end;
    while (start > 0 && name[start - 1] != '.')
        start--;

    /* A name may be that of two roles, as attn_qkv is. */
    bool related[ASSAY_ROLE_LIMIT] = {0};
    for (enum assay_role own = 0; own < ASSAY_ROLE_LIMIT; own++) {
        if (!assay_string_is((struct assay_string){name + start, end - start},
                             assay_roles[own].name))
            continue;
        for (enum assay_role other = 0; other < ASSAY_ROLE_LIMIT; other++)
            related[other] |= are_related(own, other, relation);
    }
    for (enum assay_role role = 0; role < ASSAY_ROLE_LIMIT; role++)
        if (related[role] && snprintf(out->names[out->count], ASSAY_NAME_BYTES, "%.*s%s.weight",
                                      (int)start, name, assay_roles[role].name) < ASSAY_NAME_BYTES)
            out->count++;
}
