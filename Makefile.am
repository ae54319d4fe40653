# Each folder lists its own files in a fragment. libcore.la holds everything but the command line,
# so that tests reach it all.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -I$(top_srcdir) -D_GNU_SOURCE $(DEPS_CFLAGS)
# Contraction would make results depend on the instruction set. The two flags after it change no
# result; they let loops with comparisons and square roots become vector code.
AM_CFLAGS = -std=c11 -ffp-contract=off -fno-trapping-math -fno-math-errno $(OPENMP_CFLAGS) \
	-Wall -Wextra $(WERROR)
# As on x86-64, so that no result depends on the sign of a char.
if AARCH64
AM_CFLAGS += -fsigned-char
endif
AVX2_CFLAGS = -mavx2 -mfma -mf16c
AVX512_CFLAGS = $(AVX2_CFLAGS) -mavx512f -mavx512vl -mavx512bw -mavx512dq -mprefer-vector-width=512

module_path = $(shell realpath -ms --relative-to='$(bindir)' '$(pkglibdir)')
program_path = $(shell realpath -ms --relative-to='$(libdir)' '$(bindir)')

# For the scripts.
built-sources: $(BUILT_SOURCES)
print-module-path:
	@echo '$(module_path)'
print-unit-tests:
	@echo '$(unit_tests)'
print-tidy-flags:
	@echo '$(filter-out -I$(top_srcdir),$(AM_CPPFLAGS)) $(CUDA_CPPFLAGS) -std=c11 $(OPENMP_CFLAGS) $(AVX512_CFLAGS) -Iinclude -DASSAY_FAULTS -DASSAY_FUZZ_CASES="." -DASSAY_MODULE_FROM_BIN="$(module_path)" -DASSAY_BIN_FROM_LIB="$(program_path)"'

noinst_LTLIBRARIES = libcore.la
libcore_la_SOURCES =
libcore_la_CPPFLAGS = $(AM_CPPFLAGS) -DASSAY_MODULE_FROM_BIN=\"$(module_path)\" \
	-DASSAY_BIN_FROM_LIB=\"$(program_path)\"
libcore_la_LIBADD = $(DEPS_LIBS)
pkglib_LTLIBRARIES =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = scripts pyproject.toml
nobase_dist_doc_DATA = README.md CHANGELOG.md CONTRIBUTING.md LICENSE datasets/README.md examples/measure.c \
	docs/architecture.md docs/benchmarks.md docs/chat.md docs/checking.md docs/clusters.md docs/converting.md \
	docs/downloads.md docs/editing.md docs/engine.md docs/families.md docs/faults.md docs/fit.md docs/formats.md \
	docs/from-llama-cpp.md docs/glossary.md docs/installing.md docs/library.md docs/llama-cpp.md \
	docs/making-files.md docs/measuring.md docs/methods.md docs/mtp.md docs/projectors.md \
	docs/publishing.md docs/quality.md docs/quality.svg \
	docs/quality-granite-1b.svg docs/quality-granite-2b.svg \
	docs/card.png \
	docs/replay.md docs/report.png docs/reports.md docs/run.md docs/tasks.md docs/texts.md docs/tokenizers.md

# The public library is the core with all but include/assay.h hidden. Its version is libtool's
# CURRENT:REVISION:AGE; adding a function raises the first and the last, and keeps libassay.so.0.
lib_LTLIBRARIES = libassay.la
include_HEADERS = include/assay.h
libassay_la_SOURCES = api/library.c
libassay_la_LIBADD = libcore.la
libassay_la_LDFLAGS = -version-info 1:0:1 -export-symbols-regex '^assay_(job_.*|version)$$'
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = assay.pc

noinst_PROGRAMS = examples/measure
examples_measure_CPPFLAGS = -I$(top_srcdir)/include
examples_measure_LDADD = libassay.la

# A text that is compiled in becomes a list of numbers.
SUFFIXES = .txt .py .inc
list_bytes = $(MKDIR_P) $(@D) && od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' > $@.tmp && mv $@.tmp $@
.txt.inc:
	$(AM_V_GEN)$(list_bytes)
.py.inc:
	$(AM_V_GEN)$(list_bytes)

# Only these files get an instruction set's flags.
if X86
noinst_LTLIBRARIES += libavx2.la libavx512.la
libavx2_la_SOURCES =
libavx2_la_CFLAGS = $(AM_CFLAGS) $(AVX2_CFLAGS)
libavx512_la_SOURCES =
libavx512_la_CFLAGS = $(AM_CFLAGS) $(AVX512_CFLAGS)
libcore_la_LIBADD += libavx2.la libavx512.la
endif

# The module has its own copy of the little it needs from outside the cuda/ folders, and cudart linked in.
if CUDA
pkglib_LTLIBRARIES += assay-cuda.la
assay_cuda_la_SOURCES = base/error.c base/memory.c base/printable.c base/text.c
assay_cuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS) $(FAULT_CPPFLAGS)
assay_cuda_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
assay_cuda_la_LDFLAGS = -module -avoid-version -Wl,-z,defs -Wl,--exclude-libs,ALL -Wl,--as-needed \
	-Wl,-rpath,'$$ORIGIN' $(CUDA_LDFLAGS)
assay_cuda_la_LIBADD = -lcublasLt -lcudart_static -lstdc++ -lrt -lpthread $(DEPS_LIBS)

AM_V_NVCC = $(if $(filter 1,$(V)),,@echo "  NVCC    " $@;)
.cu.lo:
	$(AM_V_NVCC)$(LIBTOOL) $(AM_V_lt) --tag=CC --mode=compile $(NVCC) \
		--forward-unknown-to-host-compiler -std=c++17 -O3 -lineinfo --fmad=false $(NVCC_ARCH) \
		-Xcompiler=-Wall,-Wextra,-fvisibility=hidden $(NVCC_WERROR) $(NVCCFLAGS) -I$(top_srcdir) \
		$(FAULT_CPPFLAGS) -MMD -MP -MT $@ -MF $(@:.lo=.d) -c $< -o $@
CLEANFILES += $(assay_cuda_la_OBJECTS:.lo=.d)
-include $(assay_cuda_la_OBJECTS:.lo=.d)
endif

include base/local.mk
include hub/local.mk
include gguf/local.mk
include probe/local.mk
include kernels/local.mk
include engine/local.mk
include models/local.mk
include datasets/local.mk
include eval/local.mk
include quantize/local.mk
include run/local.mk
include api/local.mk
include cli/local.mk
include tests/local.mk
