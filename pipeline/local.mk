libcore_la_SOURCES += \
	pipeline/batch.c pipeline/batch.h pipeline/calibration.c pipeline/calibration.h \
	pipeline/inquiry.c pipeline/inquiry.h pipeline/llama.c pipeline/llama.h pipeline/models.c \
	pipeline/models.h pipeline/operands.c pipeline/operands.h pipeline/plan_file.c \
	pipeline/plan_file.h pipeline/protocol.c pipeline/protocol.h pipeline/run.c pipeline/run.h \
	pipeline/sizes.c pipeline/sizes.h pipeline/supervisor.c pipeline/supervisor.h \
	pipeline/worker.c pipeline/worker.h
