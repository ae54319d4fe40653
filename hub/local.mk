libcore_la_SOURCES += \
	hub/download.c hub/download.h hub/http.c hub/http.h hub/hub.c hub/hub.h
