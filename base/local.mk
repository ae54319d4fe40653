libcore_la_SOURCES += \
	base/blob.c base/blob.h \
	base/digest.c base/digest.h \
	base/elementary.c base/elementary.h \
	base/error.c base/error.h \
	base/file.c base/file.h \
	base/file_set.c base/file_set.h \
	base/fingerprint.c base/fingerprint.h \
	base/folder.c base/folder.h \
	base/frames.c base/frames.h base/frames_writer.c base/frames_writer.h \
	base/gzip_sums.c base/gzip_sums.h \
	base/json.c base/json.h \
	base/limits.h \
	base/map.c base/map.h \
	base/memory.c base/memory.h \
	base/odds.h \
	base/output.c base/output.h \
	base/packet.c base/packet.h \
	base/parallel.c base/parallel.h \
	base/printable.c base/printable.h \
	base/program.c base/program.h \
	base/progress.c base/progress.h \
	base/random.h \
	base/replacing.c base/replacing.h \
	base/shell.c base/shell.h \
	base/scratch_file.c base/scratch_file.h \
	base/sort.c base/sort.h \
	base/spawn.c base/spawn.h \
	base/starts.c base/starts.h \
	base/suggest.c base/suggest.h \
	base/text.c base/text.h \
	base/unicode.c base/unicode.h \
	base/unpack.c base/unpack.h \
	base/version.c base/version.h

# Rewritten only when the commit changes, so that nothing else is rebuilt.
BUILT_SOURCES += base/commit.inc
CLEANFILES += base/commit.inc
base/commit.inc: FORCE
	@line="#define ASSAY_COMMIT \"$$(git --git-dir=$(top_srcdir)/.git rev-parse --short=12 HEAD 2>/dev/null)\""; \
	test "$$line" = "$$(cat $@ 2>/dev/null)" || { $(MKDIR_P) base && echo "$$line" > $@; }
FORCE:
