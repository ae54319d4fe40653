libcore_la_SOURCES += \
	gguf/blocks.h gguf/cache_blocks.h gguf/codebooks.h gguf/edits.c gguf/edits.h gguf/halves.h \
	gguf/keys.c gguf/keys.h gguf/lattice_blocks.h gguf/parts.c gguf/parts.h gguf/portable.h \
	gguf/reader.c gguf/reader.h gguf/rounding.h gguf/source.c gguf/source.h gguf/superseded.c \
	gguf/superseded.h gguf/types.c gguf/types.h gguf/writer.c gguf/writer.h

if X86
libavx2_la_SOURCES += gguf/avx2.c
endif
