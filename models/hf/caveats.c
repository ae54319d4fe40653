#include "models/hf/caveats.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/progress.h"

void assay_add_caveat(struct assay_keys *keys, const char *format, ...)
{
    char sentence[512];
    va_list args;
    va_start(args, format);
    vsnprintf(sentence, sizeof sentence, format, args);
    va_end(args);

    const struct assay_key *earlier = assay_keys_find(keys, ASSAY_CAVEATS_KEY);
    struct assay_key key = {
        .name = (char *)ASSAY_CAVEATS_KEY, .type = ASSAY_VALUE_STRING, .is_array = true};
    if (earlier) {
        assay_buffer_append(&key.bytes, earlier->bytes.data, earlier->bytes.size);
        key.count = earlier->count;
    }
    assay_append_gguf_string(&key.bytes, assay_string_of(sentence));
    key.count++;
    keys->failed |= key.bytes.failed;
    assay_keys_set(keys, &key);
    assay_buffer_free(&key.bytes);
}

void assay_note_caveats(const struct assay_keys *keys)
{
    const struct assay_key *key = assay_keys_find(keys, ASSAY_CAVEATS_KEY);
    for (size_t i = 0, cursor = 0; key && i < key->count; i++) {
        const struct assay_string sentence = assay_key_next_string(key, &cursor);
        assay_note("%.*s", (int)sentence.size, sentence.data);
    }
}
