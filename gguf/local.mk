libcore_la_SOURCES += \
	gguf/blocks.h \
	gguf/cache_blocks.h \
	gguf/codebooks.h \
	gguf/edits.c gguf/edits.h \
	gguf/halves.h \
	gguf/keys.c gguf/keys.h \
	gguf/lattice_blocks.h \
	gguf/naming.c gguf/naming.h \
	gguf/parts.c gguf/parts.h \
	gguf/portable.h \
	gguf/quantizable.c gguf/quantizable.h \
	gguf/reader.c gguf/reader.h \
	gguf/rounding.h \
	gguf/scales.c gguf/scales.h \
	gguf/listed_rows.c gguf/listed_rows.h \
	gguf/source.c gguf/source.h \
	gguf/superseded.c gguf/superseded.h \
	gguf/types.c gguf/types.h \
	gguf/writer.c gguf/writer.h

# Apart from the other AVX2 code, since the probe needs it too.
if X86
noinst_LTLIBRARIES += libhalves.la
libhalves_la_SOURCES = gguf/avx2.c
libhalves_la_CFLAGS = $(AM_CFLAGS) $(AVX2_CFLAGS)
libcore_la_LIBADD += libhalves.la
endif
