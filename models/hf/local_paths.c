#include "models/hf/local_paths.h"

#include <ctype.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"

enum {
    LONGEST_REPO_PART = 96
};

bool assay_is_public_address(const char *text)
{
    if (strncasecmp(text, "https://", 8) != 0 && strncasecmp(text, "http://", 7) != 0)
        return false;
    const char *host = strchr(text, '/') + 2;
    return !memchr(host, '@', strcspn(host, "/?#"));
}

bool assay_holds_path(const char *text)
{
    static const char gaps[] = " \t\n\"'`()[]<>=,;:";
    static const char *const starts[] = {"/", "~/", "./", "../", "$HOME/"};
    if (strchr(text, '\\'))
        return true;
    for (const char *word = text; *word; word += strspn(word, gaps)) {
        const size_t size = strcspn(word, assay_is_public_address(word) ? " \t\n" : gaps);
        for (size_t i = 0; i < ASSAY_COUNT(starts); i++)
            if (assay_starts_with(word, starts[i]) && size > strlen(starts[i]))
                return true;
        word += size;
    }
    return false;
}

bool assay_is_local_address(const struct assay_keys *keys, const char *name)
{
    static const char hub[] = "https://huggingface.co/";
    const char *address = assay_keys_text(keys, name, "");
    return assay_starts_with(name, "general.") && assay_ends_with(name, "url") &&
           assay_holds_path(address + (assay_starts_with(address, hub) ? strlen(hub) : 0));
}

static bool is_repo_part(const char *part, size_t size)
{
    if (size == 0 || size > LONGEST_REPO_PART || strchr("-.", part[0]) ||
        strchr("-.", part[size - 1]))
        return false;
    for (size_t i = 0; i < size; i++)
        if (!isalnum((unsigned char)part[i]) && !strchr("-_.", part[i]))
            return false;
    return true;
}

bool assay_is_repo_name(const char *text)
{
    const char *slash = strchr(text, '/');
    return slash && is_repo_part(text, (size_t)(slash - text)) &&
           is_repo_part(slash + 1, strlen(slash + 1)) && !strstr(text, "--") && !strstr(text, "..");
}

bool assay_looks_like_trainers_path(const char *name)
{
    static const char *const folders[] = {"artifacts/",    "cache/",      "checkpoint/",
                                          "checkpoints/",  "ckpt/",       "ckpts/",
                                          "content/",      "data/",       "experiments/",
                                          "home/",         "logs/",       "merged/",
                                          "mnt/",          "model/",      "models/",
                                          "out/",          "output/",     "output_dir/",
                                          "outputs/",      "pretrained/", "pretrained_models/",
                                          "results/",      "root/",       "runs/",
                                          "saved_models/", "saves/",      "scratch/",
                                          "tmp/",          "weights/",    "work_dirs/",
                                          "workspace/"};
    static const char *const endings[] = {".bin", ".ckpt", ".git", ".pt", ".pth", ".safetensors"};
    for (size_t i = 0; i < ASSAY_COUNT(folders); i++)
        if (strncasecmp(name, folders[i], strlen(folders[i])) == 0)
            return true;
    for (size_t i = 0; i < ASSAY_COUNT(endings); i++)
        if (assay_ends_with(name, endings[i]))
            return true;
    return strstr(name, "/checkpoint-") || strstr(name, "/global_step");
}

bool assay_is_near(const char *path, const char *folder)
{
    char above[PATH_MAX], joined[PATH_MAX];
    struct assay_error ignored;
    if (assay_exists(path))
        return true;
    if (!realpath(folder, above))
        return false;
    for (char *end = above + strlen(above); end; end = strrchr(above, '/')) {
        *end = '\0';
        if (assay_path(joined, &ignored, "%s/%s", above, path) == 0 && assay_exists(joined))
            return true;
    }
    return false;
}
