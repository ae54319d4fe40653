/* The choice of one option for each item, against trying every choice. */
#include "quantize/allocate/knapsack.h"
#include "tests/unit/support.h"

enum {
    ITEMS = 6,
    OPTIONS = 4,
    CHOICES = 1 << 2 * ITEMS,
};

/* Two bits of `choice` go to each item. */
static struct assay_knapsack_option total_of(const struct assay_knapsack_item *items, size_t choice)
{
    struct assay_knapsack_option total = {0};
    for (size_t i = 0; i < ITEMS; i++, choice /= OPTIONS) {
        total.bytes += items[i].options[choice % OPTIONS].bytes;
        total.cost += items[i].options[choice % OPTIONS].cost;
    }
    return total;
}

static double least_cost(const struct assay_knapsack_item *items, uint64_t budget)
{
    double least = INFINITY;
    for (size_t choice = 0; choice < CHOICES; choice++)
        if (total_of(items, choice).bytes <= budget)
            least = fmin(least, total_of(items, choice).cost);
    return least;
}

/* Small sizes have a state to each byte, and must be exact. Large ones may lose a state's width for
 * each item. */
static void the_choice_fits_and_is_the_best(void **state)
{
    (void)state;
    struct assay_knapsack_item *items = scrap(ITEMS, sizeof *items);
    for (uint64_t trial = 0, seed = 1; trial < 200; trial++) {
        const uint64_t range = trial % 2 ? 1000 : 100000000000;
        for (size_t i = 0; i < ITEMS * OPTIONS; i++) {
            items[i / OPTIONS].count = OPTIONS;
            items[i / OPTIONS].options[i % OPTIONS] = (struct assay_knapsack_option){
                .bytes = assay_random(&seed) % range, .cost = expf(2 * assay_random_bell(&seed))};
        }
        const uint64_t room = trial < 2 ? 0 : assay_random(&seed) % (3 * range),
                       budget = assay_least_bytes(items, ITEMS) + room;
        require(assay_knapsack(items, ITEMS, budget, &error) == 0);
        size_t choice = 0;
        for (size_t i = ITEMS; i-- > 0;)
            choice = choice * OPTIONS + items[i].chosen;
        assert_true(total_of(items, choice).bytes <= budget);
        assert_true(total_of(items, choice).cost <=
                    least_cost(items, budget - (trial % 2 ? 0 : room / 2000)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(the_choice_fits_and_is_the_best, free_scraps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
