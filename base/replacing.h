/* What an output replaces: the file behind any symbolic links, unless a cache of downloads holds
 * it. output.c applies these rules to every output. */
#ifndef ASSAY_BASE_REPLACING_H
#define ASSAY_BASE_REPLACING_H

#include <sys/stat.h>

#include "base/file.h"

/* The absolute path, free of links, of the file that writing `path` would replace or create. */
int assay_real_path(char out[PATH_MAX], const char *path, struct assay_error *err);

/* Fails if `path`, or anything that it links to, is in a cache of downloads: Hugging Face's,
 * llama.cpp's or assay's own. Their owners trust such a file to be what its name says. */
int assay_protect_downloads(const char *path, struct assay_error *err);

/* Gives the open file the owner, group, mode and access list of `path`, if that exists. Where the
 * system refuses, nobody gains access that they lacked. */
void assay_copy_access(int fd, const char *path);

/* Whether they describe one file, and it was not written in between. */
bool assay_is_unchanged(const struct stat *earlier, const struct stat *later);

#endif
