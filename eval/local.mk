libcore_la_SOURCES += \
	eval/check.c eval/check.h eval/document.c eval/document.h eval/measure.c eval/measure.h \
	eval/report.c eval/report.h eval/results.c eval/results.h eval/scorer.c eval/scorer.h \
	eval/statistics.c eval/statistics.h eval/verdict.c eval/verdict.h
