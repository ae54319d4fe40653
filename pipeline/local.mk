libcore_la_SOURCES += \
	pipeline/batch.c pipeline/batch.h pipeline/builds/check.c pipeline/builds/check.h \
	pipeline/builds/checking.h pipeline/builds/coverage.c pipeline/builds/coverage.h \
	pipeline/builds/evidence.c pipeline/builds/fault.c pipeline/builds/fault.h \
	pipeline/builds/layers.c pipeline/builds/llama.c pipeline/builds/llama.h \
	pipeline/builds/llama_settings.c pipeline/builds/llama_settings.h pipeline/builds/probe.c \
	pipeline/builds/probe.h pipeline/builds/process.c pipeline/builds/rerun.c \
	pipeline/builds/rerun.h pipeline/builds/result.c pipeline/builds/runs.c \
	pipeline/builds/saved_graph.c pipeline/builds/saved_graph.h pipeline/builds/sweeps.c \
	pipeline/builds/tracing.c pipeline/cache.c pipeline/cache.h pipeline/calibration.c \
	pipeline/calibration.h pipeline/models.c pipeline/models.h pipeline/operands.c \
	pipeline/operands.h pipeline/plan_file.c pipeline/plan_file.h pipeline/protocol.c \
	pipeline/protocol.h pipeline/run/card.c pipeline/run/checking.c pipeline/run/earlier.c \
	pipeline/run/editing.c pipeline/run/editing.h pipeline/run/estimate.c pipeline/run/folder.c \
	pipeline/run/folder.h pipeline/run/making.c pipeline/run/measuring.c pipeline/run/public.c \
	pipeline/run/public.h pipeline/run/publication.c pipeline/run/publication.h \
	pipeline/run/reporting.c pipeline/run/run.c pipeline/run/run.h pipeline/run/running.h \
	pipeline/run/settings.c pipeline/run/survey.c pipeline/run/upgrade.c pipeline/sizes.c \
	pipeline/sizes.h pipeline/supervisor.c pipeline/supervisor.h pipeline/tasks.c pipeline/tasks.h \
	pipeline/worker.c pipeline/worker.h
