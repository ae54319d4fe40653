libcore_la_SOURCES += \
	api/cache.c api/cache.h
