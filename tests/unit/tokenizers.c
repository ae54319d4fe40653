/* Whether two tokenizers agree, and where generation ends. */
#include "engine/tokenizer/agreement.h"
#include "engine/tokenizer/tokenizer.h"
#include "tests/unit/support.h"

enum {
    SIZE = 8
};

static const struct assay_string any_text = {0};

static void set_strings(struct assay_keys *keys, const char *name, const char *const *texts)
{
    struct assay_string strings[SIZE];
    size_t count = 0;
    for (; texts[count]; count++)
        strings[count] = assay_string_of(texts[count]);
    assay_keys_set_strings(keys, name, strings, count);
}

static void set_tokens(struct assay_keys *keys, const char *last, enum assay_token_type type)
{
    const int32_t types[SIZE] = {1, 1, 1, 1, 1, ASSAY_TOKEN_CONTROL, ASSAY_TOKEN_CONTROL, type};
    set_strings(keys, "tokenizer.ggml.tokens",
                (const char *[]){"a", "b", "ab", "1", "11", "<s>", "<|im_end|>", last, NULL});
    assay_keys_set_numbers(keys, "tokenizer.ggml.token_type", ASSAY_VALUE_I32, types, SIZE);
}

static struct assay_keys usual_keys(void)
{
    struct assay_keys keys = {0};
    assay_keys_set_text(&keys, "tokenizer.ggml.model", "gpt2");
    assay_keys_set_text(&keys, "tokenizer.ggml.pre", "gpt-2");
    set_tokens(&keys, "[PAD7]", ASSAY_TOKEN_UNUSED);
    set_strings(&keys, "tokenizer.ggml.merges", (const char *[]){"a b", "1 1", NULL});
    assay_keys_set_u32(&keys, "tokenizer.ggml.bos_token_id", 5);
    assay_keys_set_u32(&keys, "tokenizer.ggml.eos_token_id", 5);
    return keys;
}

/* Frees `changed`. It differs from the usual in `key`, on the text `shows` and not on `hides`. */
static void assert_differs(struct assay_keys *changed, const char *key, const char *shows,
                           const char *hides)
{
    struct assay_keys base = usual_keys();
    struct assay_error err;
    const struct assay_string texts[] = {any_text, assay_string_of(shows)};
    for (size_t i = 0; i < ASSAY_COUNT(texts); i++) {
        assert_int_equal(assay_tokenizers_agree(&base, changed, texts[i], false, &err), -1);
        assert_int_equal(err.status, ASSAY_BAD_INPUT);
        assert_non_null(strstr(err.message, key));
    }
    if (hides)
        assert_int_equal(
            assay_tokenizers_agree(&base, changed, assay_string_of(hides), false, &err), 0);
    assay_keys_free(&base);
    assay_keys_free(changed);
}

static void a_key_that_changes_ids_is_named(void **state)
{
    (void)state;
    struct assay_keys keys = usual_keys();
    set_strings(&keys, "tokenizer.ggml.merges", (const char *[]){"1 1", NULL});
    assert_differs(&keys, "in tokenizer.ggml.merges", "ab", "11");
    keys = usual_keys();
    assay_keys_set_text(&keys, "tokenizer.ggml.pre", "qwen2");
    assert_differs(&keys, "in tokenizer.ggml.pre", "11", "ab");
    keys = usual_keys();
    assay_keys_set_text(&keys, "tokenizer.ggml.pre", "unheard-of");
    assert_differs(&keys, "tokenizer.ggml.pre", "a", NULL);
    keys = usual_keys();
    set_tokens(&keys, "[PAD7]", ASSAY_TOKEN_USER_DEFINED);
    assert_differs(&keys, "in tokenizer.ggml.token_type", "[PAD7]", "ab");
    keys = usual_keys();
    set_tokens(&keys, "ba", ASSAY_TOKEN_USER_DEFINED);
    assert_differs(&keys, "in tokenizer.ggml.tokens", "ba", "ab");
    keys = usual_keys();
    assay_keys_set_bool(&keys, "tokenizer.ggml.add_bos_token", true);
    assert_differs(&keys, "in tokenizer.ggml.add_bos_token", "", NULL);
    keys = usual_keys();
    assay_keys_set_bool(&keys, "tokenizer.ggml.add_eos_token", true);
    assert_differs(&keys, "in tokenizer.ggml.add_eos_token", "a", NULL);
}

static void harmless_differences_pass(void **state)
{
    (void)state;
    struct assay_keys base = usual_keys(), keys = usual_keys();
    struct assay_error err;
    assay_keys_set_text(&keys, "tokenizer.ggml.pre", "olmo");
    assay_keys_set_text(&keys, "tokenizer.chat_template", "another");
    assay_keys_set_bool(&keys, "tokenizer.ggml.add_bos_token", false);
    assay_keys_set_u32(&keys, "tokenizer.ggml.bos_token_id", 6);
    assay_keys_set_u32(&keys, "tokenizer.ggml.padding_token_id", 7);
    set_tokens(&keys, "<unused>", ASSAY_TOKEN_UNUSED);
    assert_int_equal(assay_tokenizers_agree(&base, &keys, any_text, true, &err), 0);

    set_tokens(&keys, "[PAD7]", ASSAY_TOKEN_CONTROL);
    assert_int_equal(assay_tokenizers_agree(&base, &keys, any_text, false, &err), 0);
    assert_int_equal(assay_tokenizers_agree(&base, &keys, any_text, true, &err), -1);

    assay_keys_set_text(&keys, "tokenizer.ggml.model", "unheard-of");
    assert_int_equal(assay_tokenizers_agree(&keys, &keys, assay_string_of("a"), false, &err), 0);
    assay_keys_free(&keys);
    assay_keys_free(&base);
}

static void generation_ends_by_key_or_by_spelling(void **state)
{
    (void)state;
    struct assay_keys keys = usual_keys();
    struct assay_error err;
    assay_keys_set_u32(&keys, "tokenizer.ggml.eom_token_id", 2);
    struct assay_tokenizer *tokenizer = assay_tokenizer_open(&keys, false, &err);
    assert_non_null(tokenizer);
    for (int32_t id = 0; id <= SIZE; id++)
        assert_int_equal(assay_token_ends(tokenizer, id), id == 2 || id == 5 || id == 6);
    assay_tokenizer_close(tokenizer);
    assay_keys_free(&keys);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_key_that_changes_ids_is_named),
        cmocka_unit_test(harmless_differences_pass),
        cmocka_unit_test(generation_ends_by_key_or_by_spelling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
