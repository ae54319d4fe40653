/* The self-test's cases for mixtures of experts. */
#include "eval/selftest/listing.h"

/* Tokens, experts, experts used. The last has more tiles than a card has multiprocessors. */
static const size_t crowds[][3] = {{1, 2, 1},   {37, 5, 3},   {150, 3, 2},
                                   {65, 70, 8}, {9, 512, 40}, {700, 40, 6}};

static void list_routed(struct listing *list)
{
    static const size_t sizes[][2] = {{8, 8},    {136, 288}, {200, 40},
                                      {24, 544}, {16, 64},   {712, 72}};
    for (size_t n = 0; n < 2 * ASSAY_COUNT(crowds); n++) {
        const size_t *crowd = crowds[n / 2];
        struct assay_routing routing = routing_for(crowd);
        size_t outputs = sizes[n / 2][0], inputs = sizes[n / 2][1];
        struct assay_view in = matmul_input(list, n % 2 ? routing.picks : crowd[0], inputs, true);
        const struct assay_op ops[] = {
            {.kind = ASSAY_OP_EXPERTS,
             .out = matrix(ASSAY_F32, routing.picks, outputs),
             .in = in,
             .weight = decoded(list, routing.experts * outputs, inputs),
             .routing = routing},
            {.kind = ASSAY_OP_SQUARES,
             .out = matrix(ASSAY_F64, routing.experts, inputs + 1),
             .in = in,
             .routing = routing},
            {.kind = ASSAY_OP_ROUTE,
             .in = matrix(ASSAY_F32, crowd[0], crowd[1]),
             .routing = routing},
            {.kind = ASSAY_OP_COMBINE,
             .out = matrix(ASSAY_F32, crowd[0], inputs),
             .in = matrix(ASSAY_F32, routing.picks, inputs),
             .scale = 0.22f,
             .accumulate = n % 4,
             .routing = routing},
        };
        for (size_t i = 0; i < (n % 2 ? 2 : ASSAY_COUNT(ops)); i++)
            assay_add_case(list, (struct assay_case){.op = ops[i]}, "tokens=%zu,experts=%zu/%zu%s",
                           crowd[0], crowd[2], crowd[1], n % 2 ? ",by-pick" : "");
    }
}

/* Rows whose guard is 64 give results beyond fp16's range. */
static void list_gated(struct listing *list)
{
    static const size_t sizes[][2] = {{8, 8},    {136, 288}, {200, 40},
                                      {24, 544}, {16, 64},   {328, 72}};
    for (size_t n = 0; n < 2 * ASSAY_COUNT(crowds); n++) {
        const size_t *crowd = crowds[n / 2], outputs = sizes[n / 2][0], inputs = sizes[n / 2][1];
        const bool fused = n % 2, huge = n % 4 == 1 || n % 4 == 2;
        struct assay_op op = {.kind = ASSAY_OP_GATED,
                              .in = matmul_input(list, crowd[0], inputs, huge),
                              .weight = decoded(list, (1 + fused) * crowd[1] * outputs, inputs),
                              .activation = fused ? ASSAY_GELU : ASSAY_SILU,
                              .routing = routing_for(crowd)};
        op.out = matmul_input(list, op.routing.picks, outputs, true);
        op.other = fused ? op.other : op.weight;
        assay_add_case(list, (struct assay_case){.op = op}, "tokens=%zu,experts=%zu/%zu%s%s",
                       crowd[0], crowd[2], crowd[1], fused ? ",fused" : "", huge ? ",huge" : "");
    }
}

static void list_gatings(struct listing *list)
{
    static const struct {
        size_t crowd[3];
        struct assay_gating gating;
        bool biased, scaled;
    } routers[] = {
        {{37, 64, 8}, {ASSAY_BY_SOFTMAX, true, 0, 0}, false, false},
        {{37, 128, 8}, {ASSAY_BY_SOFTMAX, false, 0, 0}, false, true},
        {{37, 160, 6}, {ASSAY_BY_SOFTMAX, true, 8, 3}, false, false},
        {{37, 256, 8}, {ASSAY_BY_SIGMOID, false, 8, 4}, true, false},
        {{37, 12, 4}, {ASSAY_BY_SIGMOID, false, 6, 2}, true, true},
        {{37, 384, 8}, {ASSAY_BY_SIGMOID, false, 0, 0}, true, false},
        {{37, 1, 1}, {ASSAY_BY_SIGMOID, true, 0, 0}, false, false},
        {{5, 128, 128}, {ASSAY_ALL_ALIKE, true, 0, 0}, false, false},
    };
    for (size_t n = 0; n < ASSAY_COUNT(routers); n++) {
        const size_t *crowd = routers[n].crowd;
        const struct assay_op op = {.kind = ASSAY_OP_ROUTE,
                                    .in = matrix(ASSAY_F32, crowd[0], crowd[1]),
                                    .weight = matrix_if(routers[n].scaled, 1, crowd[1]),
                                    .bias = matrix_if(routers[n].biased, 1, crowd[1]),
                                    .routing = routing_for(crowd),
                                    .gating = routers[n].gating};
        assay_add_case(list, (struct assay_case){.op = op}, "experts=%zu/%zu,form=%zu", crowd[2],
                       crowd[1], n);
    }
}

void assay_list_expert_cases(struct listing *list)
{
    list_routed(list);
    list_gated(list);
    list_gatings(list);
}
