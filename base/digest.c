#include "base/digest.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/progress.h"

enum {
    GIT_DIGITS = 40,
    SHA256_DIGITS = 64
};

bool assay_is_digest(const char *text)
{
    size_t digits = strspn(text, "0123456789abcdef");
    return !text[digits] && (digits == GIT_DIGITS || digits == SHA256_DIGITS);
}

static int hash_file(char hex[SHA256_DIGITS + 1], EVP_MD_CTX *hash, const struct assay_input *file,
                     bool git, struct assay_progress *progress, struct assay_error *err)
{
    unsigned char block[65536];
    bool good = hash && EVP_DigestInit_ex(hash, git ? EVP_sha1() : EVP_sha256(), NULL);
    if (good && git) {
        int size = snprintf((char *)block, sizeof block, "blob %" PRIu64, file->size);
        good = EVP_DigestUpdate(hash, block, (size_t)size + 1);
    }
    for (uint64_t at = 0; good && at < file->size; at += sizeof block) {
        size_t size = assay_min(sizeof block, file->size - at);
        if (assay_input_read(file, block, at, size, err) != 0)
            return -1;
        good = EVP_DigestUpdate(hash, block, size);
        assay_progress_add(progress, (double)size);
    }
    unsigned size = 0;
    if (!good || !EVP_DigestFinal_ex(hash, block, &size))
        return assay_fail_machine(err, "libcrypto cannot hash %s", file->path);
    for (size_t i = 0; i < size; i++)
        snprintf(hex + 2 * i, 3, "%02x", block[i]);
    return 0;
}

static int digest_of(char hex[SHA256_DIGITS + 1], const char *path, bool git,
                     struct assay_error *err)
{
    struct assay_input file = {0};
    if (assay_input_open(&file, path, err) != 0)
        return -1;
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    struct assay_progress progress;
    assay_progress_start(&progress, (double)file.size, "hashing %s", assay_base_name(path));
    const int status = hash_file(hex, hash, &file, git, &progress, err);
    assay_progress_end(&progress);
    EVP_MD_CTX_free(hash);
    assay_input_close(&file);
    return status;
}

int assay_verify_digest(const char *path, const char *digest, struct assay_error *err)
{
    char found[SHA256_DIGITS + 1] = "";
    if (digest_of(found, path, strlen(digest) == GIT_DIGITS, err) != 0)
        return -1;
    if (strcmp(found, digest) != 0)
        return assay_fail_machine(err, "the hash is %s, but should be %s", found, digest);
    return 0;
}

int assay_sha256(char hex[65], const char *path, struct assay_error *err)
{
    return digest_of(hex, path, false, err);
}
