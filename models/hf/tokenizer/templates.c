#include "models/hf/tokenizer/templates.h"

#include <ctype.h>
#include <dirent.h>
#include <string.h>

#include "base/file.h"

static const char extra_folder[] = "additional_chat_templates", extension[] = ".jinja";

/* `templates` maps names to texts. A later one replaces an earlier one of its name. */
static int add(json_t *templates, const char *name, json_t *text, struct assay_error *err)
{
    if (!name || !*name || !json_is_string(text))
        return assay_fail(err, "chat_template must be a text, or texts with names");
    if (strlen(json_string_value(text)) != json_string_length(text))
        return assay_fail(err, "the chat template '%s' holds a zero byte", name);
    if (json_object_set(templates, name, text) != 0)
        return assay_fail_machine(err, "out of memory");
    if (json_object_size(templates) > ASSAY_MAX_CHAT_TEMPLATES)
        return assay_fail(err, "there are more chat templates than the limit of %d",
                          ASSAY_MAX_CHAT_TEMPLATES);
    return 0;
}

/* The setting chat_template is a text, a list of names and texts, or an object. */
static int add_setting(json_t *templates, json_t *setting, struct assay_error *err)
{
    if (!json_is_array(setting) && !json_is_object(setting))
        return add(templates, "default", setting, err);
    const char *name;
    json_t *entry;
    size_t index;
    json_array_foreach (setting, index, entry)
        if (add(templates, assay_json_text(entry, "name", NULL), json_object_get(entry, "template"),
                err) != 0)
            return -1;
    json_object_foreach (setting, name, entry)
        if (add(templates, name, entry, err) != 0)
            return -1;
    return 0;
}

static int add_file(json_t *templates, const char *name, const char *folder, const char *file,
                    struct assay_error *err)
{
    char path[PATH_MAX];
    struct assay_buffer bytes = {0};
    json_t *text = NULL;
    int status = -1;
    if (assay_path(path, err, "%s/%s", folder, file) != 0 ||
        assay_read_edited_file(&bytes, path, ASSAY_MAX_TYPED_BYTES, err) != 0)
        goto done;
    text = json_stringn(bytes.data, bytes.size);
    if (!text)
        status = assay_fail(err, "%s: not UTF-8", path);
    else if (add(templates, name, text, err) != 0)
        status = assay_fail_in(err, path);
    else
        status = 0;
done:
    json_decref(text);
    assay_buffer_free(&bytes);
    return status;
}

/* Of these three files, the first that is there counts, as in llama.cpp's converter. */
static int add_main(json_t *templates, const struct assay_tokenizer_files *files,
                    struct assay_error *err)
{
    if (assay_tokenizer_has_file(files, "chat_template.jinja"))
        return add_file(templates, "default", files->folder, "chat_template.jinja", err);
    if (assay_tokenizer_has_file(files, "chat_template.json")) {
        json_t *file;
        if (assay_json_load(&file, files->folder, "chat_template.json", true, err) != 0)
            return -1;
        const int status = add_setting(templates, json_object_get(file, "chat_template"), err);
        json_decref(file);
        return status == 0 ? 0 : assay_fail_in(err, "chat_template.json");
    }
    json_t *setting = assay_json_member(files->settings, "chat_template");
    if (setting && add_setting(templates, setting, err) != 0)
        return assay_fail_in(err, "tokenizer_config.json");
    return 0;
}

/* A name that starts with a dot is an editor's or an archiver's. */
static int is_template(const struct dirent *entry)
{
    return *entry->d_name != '.' && assay_ends_with(entry->d_name, extension);
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int add_extras(json_t *templates, const struct assay_tokenizer_files *files,
                      struct assay_error *err)
{
    if (!assay_tokenizer_has_file(files, extra_folder))
        return 0;
    char folder[PATH_MAX];
    if (assay_path(folder, err, "%s/%s", files->folder, extra_folder) != 0)
        return -1;
    struct dirent **entries;
    const int count = scandir(folder, &entries, is_template, by_bytes);
    if (count < 0)
        return assay_fail_errno(err, "%s", folder);
    int status = 0;
    for (int i = 0; i < count; i++) {
        const char *file = entries[i]->d_name;
        char name[NAME_MAX + 1];
        snprintf(name, sizeof name, "%.*s", (int)(strlen(file) - strlen(extension)), file);
        if (status == 0)
            status = add_file(templates, name, folder, file, err);
        free(entries[i]);
    }
    free((void *)entries);
    return status;
}

/* In a key, each character of the name that is no ASCII letter or digit becomes an underscore. */
static int write_named(struct assay_keys *keys, struct assay_key *names, const char *name,
                       const char *text, struct assay_error *err)
{
    char key[128] = "tokenizer.chat_template.";
    const size_t start = strlen(key);
    size_t size = start;
    for (const char *c = name; *c; c += assay_utf8_length(*c)) {
        if (size + 1 == sizeof key)
            return assay_fail(err, "the name of the chat template '%.80s...' is too long", name);
        key[size++] = (char)(isalnum((unsigned char)*c) ? *c : '_');
    }
    if (assay_keys_find(keys, key))
        return assay_fail(err, "the chat template '%s' and another would both be %s", name, key);
    assay_keys_set_text(keys, key, text);
    assay_append_gguf_string(&names->bytes, assay_string_of(key + start));
    names->count++;
    return assay_buffer_check(&names->bytes, err);
}

int assay_write_chat_templates(struct assay_keys *keys, const struct assay_tokenizer_files *files,
                               struct assay_error *err)
{
    struct assay_key names = {
        .name = "tokenizer.chat_templates", .type = ASSAY_VALUE_STRING, .is_array = true};
    json_t *templates = json_object(), *text;
    const char *name;
    int status = -1;
    if (add_main(templates, files, err) != 0 || add_extras(templates, files, err) != 0)
        goto done;
    json_object_foreach (templates, name, text) {
        if (strcmp(name, "default") == 0)
            assay_keys_set_text(keys, "tokenizer.chat_template", json_string_value(text));
        else if (write_named(keys, &names, name, json_string_value(text), err) != 0)
            goto done;
    }
    if (names.count)
        assay_keys_set(keys, &names);
    status = 0;
done:
    assay_buffer_free(&names.bytes);
    json_decref(templates);
    return status;
}
