/* The fuzzers' targets, on what is kept in tests/fuzz/cases/TARGET/. A file named seed-* is sound,
 * and the fuzzers start from it; any other once broke a parser. Most of what these tests can find
 * shows only under the sanitizers. */
#include <glob.h>
#include <zstd.h>

#include "base/file.h"
#include "base/random.h"
#include "tests/fuzz/targets.h"
#include "tests/unit/support.h"

enum {
    CHANGES = 20, /* of each seed */
    MOST_BYTES = 1 << 20,
};

/* Takes off zstd alone, since a case may itself be a compressed file. */
static void read_case(struct assay_buffer *bytes, const char *path)
{
    struct assay_buffer packed = {0};
    require(assay_read_file(&packed, path, MOST_BYTES, &error) == 0 &&
            assay_buffer_resize(bytes, MOST_BYTES, &error) == 0);
    const size_t size = ZSTD_decompress(bytes->data, bytes->size, packed.data, packed.size);
    if (ZSTD_isError(size))
        fail_msg("%s: %s", path, ZSTD_getErrorName(size));
    require(assay_buffer_resize(bytes, size, &error) == 0);
    assay_buffer_free(&packed);
}

/* Returns how many of the changed copies were refused. Headers come first, and get most changes. */
static size_t try_changes(const struct fuzz_target *target, struct assay_buffer *bytes,
                          uint64_t seed)
{
    size_t refused = 0;
    for (size_t n = 0; n < CHANGES; n++) {
        const size_t at = assay_random(&seed) % (bytes->size / (n + 1) + 1);
        const char kept = bytes->data[at];
        bytes->data[at] = (char)assay_random(&seed);
        refused += !target->run((struct assay_string){bytes->data, n % 4 == 3 ? at : bytes->size});
        bytes->data[at] = kept;
    }
    return refused;
}

static void kept_inputs_and_changed_seeds(void **state)
{
    const struct fuzz_target *target = *state;
    char pattern[PATH_MAX];
    glob_t found;
    size_t refused = 0;
    require(assay_path(pattern, &error, "%s/%s/*", ASSAY_FUZZ_CASES, target->name) == 0);
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct assay_buffer bytes = {0};
        read_case(&bytes, found.gl_pathv[i]);
        const bool is_seed = assay_starts_with(assay_base_name(found.gl_pathv[i]), "seed-"),
                   accepted = target->run((struct assay_string){bytes.data, bytes.size});
        if (is_seed && !accepted)
            fail_msg("%s is refused: %s", found.gl_pathv[i], fuzz_refusal());
        refused += is_seed ? try_changes(target, &bytes, i) : 0;
        assay_buffer_free(&bytes);
    }
    globfree(&found);
    assert_true(refused > 0);
}

int main(void)
{
    int failed = 0;
    fuzz_start();
    for (const struct fuzz_target *target = fuzz_targets; target->name; target++) {
        const struct CMUnitTest tests[] = {
            {target->name, kept_inputs_and_changed_seeds, NULL, NULL, (void *)target}};
        failed += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return failed;
}
