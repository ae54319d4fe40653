bin_PROGRAMS = assay
assay_LDADD = libcore.la
assay_SOURCES = \
	cli/check.c cli/command.c cli/command.h cli/convert.c cli/copying.c cli/copying.h \
	cli/edit.c cli/flags.c cli/flags.h cli/imatrix.c cli/info.c cli/kld.c cli/main.c \
	cli/merge.c cli/ppl.c cli/quantize.c cli/run.c cli/split.c cli/synth.c cli/tokenize.c \
	cli/trial.c cli/trial.h cli/writing.c cli/writing.h
