# The commands are a library of their own, so that the tests can link them to a simulated GPU.
bin_PROGRAMS = assay
assay_SOURCES = cli/main.c
assay_LDADD = libcli.la libcore.la

man1_MANS = assay.1
CLEANFILES += assay.1
assay.1: assay$(EXEEXT)
	$(AM_V_GEN)./assay --manual > $@.tmp && mv $@.tmp $@

# bash-completion finds it by the program's name.
completiondir = $(datadir)/bash-completion/completions
completion_DATA = cli/assay
CLEANFILES += cli/assay
EXTRA_DIST += cli/completion.bash
cli/assay: cli/completion.bash
	$(AM_V_GEN)$(MKDIR_P) cli && cp -f $< $@

noinst_LTLIBRARIES += libcli.la
libcli_la_SOURCES = \
	cli/bench.c \
	cli/builds.c cli/builds.h \
	cli/cache.c \
	cli/check.c \
	cli/command.c cli/command.h \
	cli/convert.c \
	cli/copying.c cli/copying.h \
	cli/edit.c \
	cli/eval_context.c cli/eval_context.h \
	cli/flags.c cli/flags.h \
	cli/generate.c \
	cli/help.c cli/help.h \
	cli/imatrix.c \
	cli/info.c \
	cli/kld.c cli/kld.h \
	cli/kld_builds.c \
	cli/merge.c \
	cli/ppl.c \
	cli/quantize.c \
	cli/report.c \
	cli/run/model.c cli/run/model.h \
	cli/run/model_list.c cli/run/model_list.h \
	cli/run/run.c \
	cli/run/stages.c cli/run/stages.h \
	cli/selftest.c \
	cli/split.c \
	cli/synth.c \
	cli/texts.c cli/texts.h \
	cli/tokenize.c \
	cli/watching.c cli/watching.h \
	cli/writing.c cli/writing.h
