libcore_la_SOURCES += \
	run/card.c \
	run/checking.c \
	run/earlier.c \
	run/editing.c run/editing.h \
	run/estimate.c \
	run/folder.c run/folder.h \
	run/measuring.c \
	run/plan_file.c run/plan_file.h \
	run/public.c run/public.h \
	run/publication.c run/publication.h \
	run/quantizing.c \
	run/reporting.c \
	run/resume.c \
	run/run.c run/run.h \
	run/settings.c \
	run/state.h \
	run/tasks.c run/tasks.h \
	run/upgrade.c
