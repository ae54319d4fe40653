libcore_la_SOURCES += \
	pipeline/batch.c pipeline/batch.h pipeline/calibration.c pipeline/calibration.h \
	pipeline/inquiry.c pipeline/inquiry.h pipeline/llama.c pipeline/llama.h pipeline/models.c \
	pipeline/models.h pipeline/operands.c pipeline/operands.h pipeline/plan_file.c \
	pipeline/plan_file.h pipeline/protocol.c pipeline/protocol.h pipeline/run/card.c \
	pipeline/run/folder.c pipeline/run/folder.h pipeline/run/making.c pipeline/run/measuring.c \
	pipeline/run/reporting.c pipeline/run/run.c pipeline/run/run.h pipeline/run/running.h \
	pipeline/run/survey.c pipeline/sizes.c pipeline/sizes.h pipeline/supervisor.c \
	pipeline/supervisor.h pipeline/tasks.c pipeline/tasks.h pipeline/worker.c pipeline/worker.h
