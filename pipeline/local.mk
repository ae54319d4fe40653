libcore_la_SOURCES += \
	pipeline/batch.c pipeline/batch.h pipeline/models.c pipeline/models.h pipeline/run.c \
	pipeline/run.h
