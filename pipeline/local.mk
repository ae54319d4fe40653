libcore_la_SOURCES += \
	pipeline/batch.c pipeline/batch.h pipeline/cache.c pipeline/cache.h pipeline/calibration.c \
	pipeline/calibration.h pipeline/inquiry.c pipeline/inquiry.h pipeline/llama.c \
	pipeline/llama.h pipeline/llama_settings.c pipeline/llama_settings.h pipeline/models.c \
	pipeline/models.h pipeline/operands.c pipeline/operands.h pipeline/plan_file.c \
	pipeline/plan_file.h pipeline/protocol.c pipeline/protocol.h pipeline/run/card.c \
	pipeline/run/checking.c pipeline/run/earlier.c pipeline/run/editing.c pipeline/run/editing.h \
	pipeline/run/estimate.c pipeline/run/folder.c pipeline/run/folder.h pipeline/run/making.c \
	pipeline/run/measuring.c pipeline/run/public.c pipeline/run/public.h \
	pipeline/run/publication.c pipeline/run/publication.h pipeline/run/reporting.c \
	pipeline/run/run.c pipeline/run/run.h pipeline/run/running.h pipeline/run/settings.c \
	pipeline/run/survey.c pipeline/run/upgrade.c pipeline/sizes.c pipeline/sizes.h \
	pipeline/supervisor.c pipeline/supervisor.h pipeline/tasks.c pipeline/tasks.h \
	pipeline/worker.c pipeline/worker.h
