/* A file's settings follow every byte of its params that can affect the file, and no other. */
#include "quantize/settings.h"

#include "tests/unit/support.h"

static const struct assay_source source = {0};
static const struct assay_file_inputs inputs = {.source = &source};

/* The setting in which the two differ; or "" if they have one fingerprint. */
static const char *difference(const struct assay_quantize_params *a,
                              const struct assay_quantize_params *b)
{
    static char name[64];
    json_t *before = assay_file_settings(a, &inputs), *now = assay_file_settings(b, &inputs);
    require(before && now);
    const char *changed = assay_changed_setting(before, now);
    snprintf(name, sizeof name, "%s", changed ? changed : "");
    const struct assay_fingerprint x = assay_settings_fingerprint(before),
                                   y = assay_settings_fingerprint(now);
    assert_int_equal(strcmp(x.text, y.text) != 0, changed != NULL);
    json_decref(before);
    json_decref(now);
    return name;
}

static struct assay_quantize_params params_of(struct assay_recipe *recipe, const char *text,
                                              enum assay_effort effort)
{
    struct assay_quantize_params params = {
        .context = 512, .seed = 1, .activations = ASSAY_LLAMA_CPU};
    *recipe = (struct assay_recipe){.mix = assay_mix_by_name("Q4_K_M", &error)};
    params.recipe = recipe;
    params.calibration_text = text;
    params.effort = effort;
    return params;
}

/* The bytes from `unused` on stand for members that will be added. */
static void a_member_that_nothing_names_still_counts(void **state)
{
    (void)state;
    struct assay_recipe recipe;
    const struct assay_quantize_params params = params_of(&recipe, NULL, ASSAY_FAST);
    for (size_t at = offsetof(struct assay_quantize_params, unused); at < sizeof params; at++) {
        struct assay_quantize_params other = params;
        ((unsigned char *)&other)[at] = 1;
        assert_string_equal(difference(&params, &other), "set of other options");
        assert_string_equal(difference(&other, &params), "set of other options");
        const struct assay_fingerprint x = assay_calibration_fingerprint(&params, &inputs),
                                       y = assay_calibration_fingerprint(&other, &inputs);
        assert_string_not_equal(x.text, y.text);
    }
}

/* A pointer that is hashed by its address would make every file stale in every process. */
static void addresses_do_not_count(void **state)
{
    (void)state;
    struct assay_recipe recipes[2];
    struct assay_quantize_params params[2];
    char texts[2][8] = {ASSAY_OWN_TEXT, ASSAY_OWN_TEXT};
    json_t *edits[2] = {json_pack("{ss}", "a", "b"), json_pack("{ss}", "a", "b")};
    for (size_t i = 0; i < 2; i++) {
        params[i] = params_of(&recipes[i], texts[i], ASSAY_BEST);
        params[i].edits = edits[i];
    }
    assert_string_equal(difference(&params[0], &params[1]), "");
    json_object_set_new(edits[1], "a", json_string("c"));
    assert_string_equal(difference(&params[0], &params[1]), "metadata");
    json_decref(edits[0]);
    json_decref(edits[1]);
}

static void a_member_counts_where_it_has_an_effect(void **state)
{
    (void)state;
    static const struct {
        size_t offset;
        const char *if_calibrated, *if_not;
    } members[] = {
        {offsetof(struct assay_quantize_params, split.most_bytes), "split", "split"},
        {offsetof(struct assay_quantize_params, split.most_tensors), "split", "split"},
        {offsetof(struct assay_quantize_params, split.always), "split", "split"},
        {offsetof(struct assay_quantize_params, calibration_chunks), "calibration", ""},
        {offsetof(struct assay_quantize_params, context), "calibration", ""},
        {offsetof(struct assay_quantize_params, seed), "calibration", ""},
        {offsetof(struct assay_quantize_params, activations), "activations", ""},
        {offsetof(struct assay_quantize_params, allow_requantize), "", ""},
        {offsetof(struct assay_quantize_params, strict), "", ""},
    };
    struct assay_recipe recipe;
    for (size_t i = 0; i < ASSAY_COUNT(members); i++) {
        const struct assay_quantize_params best = params_of(&recipe, ASSAY_OWN_TEXT, ASSAY_BEST),
                                           plain = params_of(&recipe, NULL, ASSAY_FAST);
        struct assay_quantize_params other_best = best, other_plain = plain;
        ((unsigned char *)&other_best)[members[i].offset] ^= 1;
        ((unsigned char *)&other_plain)[members[i].offset] ^= 1;
        assert_string_equal(difference(&best, &other_best), members[i].if_calibrated);
        assert_string_equal(difference(&plain, &other_plain), members[i].if_not);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_member_that_nothing_names_still_counts),
        cmocka_unit_test(addresses_do_not_count),
        cmocka_unit_test(a_member_counts_where_it_has_an_effect),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
