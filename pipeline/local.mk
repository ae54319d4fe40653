libcore_la_SOURCES += \
	pipeline/models.c pipeline/models.h pipeline/product.c pipeline/product.h pipeline/run.c \
	pipeline/run.h
