/* Dynamic programming over the bytes spent beyond the least. Each state stands for a narrow range
 * of those, and keeps the cheapest way into it with its exact size, so the budget is never passed.
 */
#include "quantize/allocate/knapsack.h"

#include <math.h>

enum {
    STATES = 1 << 14
};

struct state {
    double cost;
    uint64_t bytes;
};

struct way {
    uint16_t from, option;
};

static uint64_t smallest(const struct assay_knapsack_item *item)
{
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < item->count; i++)
        least = assay_min(least, item->options[i].bytes);
    return least;
}

uint64_t assay_least_bytes(const struct assay_knapsack_item *items, size_t count)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += smallest(&items[i]);
    return bytes;
}

static void advance(struct state *next, struct way *ways, const struct state *now,
                    const struct assay_knapsack_item *item, uint64_t room)
{
    const uint64_t least = smallest(item), width = room / STATES + 1;
    double cheapest = INFINITY;
    for (size_t s = 0; s < STATES; s++)
        next[s].cost = INFINITY;
    for (size_t s = 0; s < STATES; s++) {
        if (now[s].cost >= cheapest) /* a smaller state does as well */
            continue;
        cheapest = now[s].cost;
        for (size_t i = 0; i < item->count; i++) {
            const struct state state = {now[s].cost + item->options[i].cost,
                                        now[s].bytes + item->options[i].bytes - least};
            /* State 0 is kept for the smallest options alone, so that there is always a way on. */
            const size_t to = assay_min(assay_ceil_div(state.bytes, width), STATES - 1);
            if (state.bytes <= room && state.cost < next[to].cost) {
                next[to] = state;
                ways[to] = (struct way){(uint16_t)s, (uint16_t)i};
            }
        }
    }
}

/* Makes the one change that fits and saves most. False if there is none. */
static bool spend_the_rest(struct assay_knapsack_item *items, size_t count, uint64_t *left)
{
    struct assay_knapsack_item *best = NULL;
    size_t option = 0;
    double most = 0;
    for (struct assay_knapsack_item *item = items; item < items + count; item++)
        for (size_t i = 0; i < item->count; i++) {
            const struct assay_knapsack_option *now = &item->options[item->chosen],
                                               *other = &item->options[i];
            if (other->bytes <= now->bytes + *left && now->cost - other->cost > most) {
                most = now->cost - other->cost;
                best = item;
                option = i;
            }
        }
    if (best) {
        *left = *left + best->options[best->chosen].bytes - best->options[option].bytes;
        best->chosen = option;
    }
    return best != NULL;
}

int assay_knapsack(struct assay_knapsack_item *items, size_t count, uint64_t budget,
                   struct assay_error *err)
{
    const uint64_t room = budget - assay_least_bytes(items, count);
    struct state(*states)[STATES] = assay_alloc(2, sizeof *states, err);
    struct way(*ways)[STATES] = states ? assay_alloc(count, sizeof *ways, err) : NULL;
    if (!ways) {
        free(states);
        return -1;
    }
    for (size_t s = 1; s < STATES; s++)
        states[0][s].cost = INFINITY;
    for (size_t i = 0; i < count; i++)
        advance(states[(i + 1) % 2], ways[i], states[i % 2], &items[i], room);
    const struct state *last = states[count % 2];
    size_t best = 0;
    for (size_t s = 0; s < STATES; s++)
        best = last[s].cost < last[best].cost ? s : best;
    uint64_t left = room - last[best].bytes;
    for (size_t i = count; i-- > 0; best = ways[i][best].from)
        items[i].chosen = ways[i][best].option;
    while (spend_the_rest(items, count, &left))
        ;
    free(ways);
    free(states);
    return 0;
}
