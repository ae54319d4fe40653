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
	api/commands/bench.c \
	api/shared/builds.c api/shared/builds.h \
	api/commands/cache.c \
	api/commands/check.c \
	cli/command.c cli/command.h \
	api/commands/convert.c \
	api/shared/copying.c api/shared/copying.h \
	api/commands/edit.c \
	api/shared/eval_context.c api/shared/eval_context.h \
	api/options.c api/options.h \
	api/commands/generate.c \
	cli/help.c cli/help.h \
	api/commands/imatrix.c \
	api/commands/info.c \
	api/commands/kld.c api/shared/comparison.h \
	api/commands/kld_builds.c \
	api/commands/merge.c \
	api/commands/ppl.c \
	api/commands/quantize.c \
	api/commands/report.c \
	api/run/model.c api/run/model.h \
	api/run/model_list.c api/run/model_list.h \
	api/commands/run.c \
	api/run/stages.c api/run/stages.h \
	api/commands/selftest.c \
	api/commands/split.c \
	api/commands/synth.c \
	api/shared/texts.c api/shared/texts.h \
	api/commands/tokenize.c \
	api/shared/workers.c api/shared/workers.h \
	api/shared/writing.c api/shared/writing.h
