/* Reading scattered rows of a table. */
#include <stdatomic.h>

#include "gguf/listed_rows.h"
#include "tests/unit/support.h"

static atomic_size_t reads, bytes_read;

static char byte_at(size_t row, size_t i)
{
    return (char)((row >> 8 * (i % 4)) + i);
}

static int read_made_up(const struct assay_source *source, const struct assay_tensor *tensor,
                        void *out, size_t first_row, size_t rows, struct assay_error *err)
{
    (void)source;
    if (first_row + rows > tensor->rows)
        return assay_fail(err, "a read past the table");
    reads++;
    bytes_read += rows * tensor->row_bytes;
    for (size_t at = 0; at < rows * tensor->row_bytes; at++)
        ((char *)out)[at] = byte_at(first_row + at / tensor->row_bytes, at % tensor->row_bytes);
    return 0;
}

/* The first row and the last are always among them. */
static void read_random_rows(size_t rows, size_t row_bytes, size_t count, bool sorted)
{
    const struct assay_tensor table = {.rows = rows, .row_bytes = row_bytes};
    int32_t *wanted = scrap(count, sizeof *wanted), *listed = scrap(count, sizeof *listed),
            *places = scrap(count, sizeof *places);
    char *out = scrap(count, row_bytes);
    uint64_t seed = count;
    for (size_t i = 0; i < count; i++) {
        listed[i] = wanted[i] =
            (int32_t)(i < 2 ? (1 - i) * (rows - 1) : assay_random(&seed) % rows);
        places[i] = (int32_t)i;
    }
    size_t left = count;
    require(!sorted || assay_sort_listed_rows(places, listed, &left, &error) == 0);
    for (size_t i = 1; sorted && i < left; i++)
        assert_true(listed[i] > listed[i - 1]);
    reads = bytes_read = 0;
    require(assay_read_listed_rows(out, &(struct assay_source){.read = read_made_up}, &table,
                                   listed, left, &error) == 0);
    for (size_t n = 0; n < count; n++)
        for (size_t i = 0; i < row_bytes; i++)
            if (out[(size_t)places[n] * row_bytes + i] != byte_at((size_t)wanted[n], i))
                fail_msg("byte %zu of row %zu of %zu", i, n, count);
}

static void each_row_lands_in_its_place(void **state)
{
    (void)state;
    static const size_t tables[] = {1, 3, 1000, INT32_MAX}, counts[] = {1, 2, 70, 5000};
    for (size_t t = 0; t < ASSAY_COUNT(tables); t++) {
        for (size_t c = 0; c < ASSAY_COUNT(counts); c++) {
            read_random_rows(tables[t], 18, counts[c], true);
            read_random_rows(tables[t], 1100, counts[c], true);
            read_random_rows(tables[t], 136, counts[c], false);
        }
        read_random_rows(tables[t], 70000, 9, true);
    }
}

static void near_rows_share_a_read(void **state)
{
    (void)state;
    read_random_rows(5000, 136, 20000, true);
    assert_true(reads < 100 && bytes_read <= (size_t)5000 * 136);
}

static void far_rows_are_read_alone(void **state)
{
    (void)state;
    read_random_rows(300000000, 136, 20000, true);
    assert_true(bytes_read < (size_t)20000 * 136 * 11 / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(each_row_lands_in_its_place, free_scraps),
        cmocka_unit_test_teardown(near_rows_share_a_read, free_scraps),
        cmocka_unit_test_teardown(far_rows_are_read_alone, free_scraps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
