# The commands are a library of their own, so that the tests can link them to a simulated GPU.
bin_PROGRAMS = assay
assay_SOURCES = cli/main.c
assay_LDADD = libcli.la libcore.la

noinst_LTLIBRARIES += libcli.la
libcli_la_SOURCES = \
	cli/bench.c cli/builds.c cli/builds.h cli/check.c cli/command.c cli/command.h \
	cli/convert.c cli/copying.c cli/copying.h cli/edit.c cli/flags.c cli/flags.h \
	cli/generate.c cli/imatrix.c cli/info.c cli/kld.c cli/kld.h cli/kld_builds.c cli/merge.c \
	cli/ppl.c cli/quantize.c cli/report.c cli/run.c cli/selftest.c cli/split.c cli/synth.c \
	cli/tokenize.c cli/trial.c cli/trial.h cli/watching.c cli/watching.h cli/writing.c \
	cli/writing.h
