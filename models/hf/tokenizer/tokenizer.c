#include "models/hf/tokenizer/tokenizer.h"

#include <string.h>

#include "base/progress.h"
#include "models/hf/caveats.h"
#include "models/hf/tokenizer/byte_level.h"
#include "models/hf/tokenizer/characters.h"
#include "models/hf/tokenizer/special_ids.h"
#include "models/hf/tokenizer/templates.h"

static int convert(struct assay_keys *keys, struct assay_token_list *list,
                   const struct assay_tokenizer_files *files, struct assay_error *err)
{
    const int status = files->stages.byte_level ? assay_convert_byte_level(keys, list, files, err)
                                                : assay_convert_characters(keys, list, files, err);
    if (status != 0 || assay_write_chat_templates(keys, files, err) != 0 ||
        assay_write_special_ids(keys, list, files, err) != 0)
        return -1;
    if (files->unmerged)
        assay_add_caveat(
            keys,
            "No merge makes %zu of the tokens. tiktoken gives such a token for a whole "
            "word, and GGUF never does.",
            files->unmerged);
    if (files->stages.nfc)
        assay_keys_set_bool(keys, "tokenizer.ggml.normalizer.nfc", true);
    if (assay_json_member(files->settings, "clean_up_tokenization_spaces"))
        assay_keys_set_bool(
            keys, "tokenizer.ggml.clean_spaces",
            assay_json_flag(files->settings, "clean_up_tokenization_spaces", false));
    if (strcmp(files->origin, "tekken.json") == 0 &&
        !assay_keys_find(keys, "tokenizer.chat_template"))
        assay_note("tekken.json holds no chat template; for a chat model, put one in "
                   "chat_template.jinja beside it");
    return 0;
}

int assay_convert_tokenizer(struct assay_keys *keys, const char *folder, const char *model_folder,
                            size_t size, struct assay_error *err)
{
    struct assay_tokenizer_files files = {0};
    struct assay_token_list list = {0};
    int status = -1;
    if (assay_tokenizer_files_load(&files, folder, model_folder, size, err) == 0 &&
        assay_token_list_init(&list, size, err) == 0)
        status = convert(keys, &list, &files, err);
    assay_token_list_free(&list);
    assay_tokenizer_files_free(&files);
    return status;
}
