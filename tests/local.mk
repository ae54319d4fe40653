# The unit tests. Those that drive the program from outside are run by scripts/test.
if CMOCKA
check_PROGRAMS = tests/check_engine tests/check_kernels
TESTS = $(check_PROGRAMS)
LDADD = libcore.la $(CMOCKA_LIBS)
AM_CPPFLAGS += $(CMOCKA_CFLAGS)

test_support = tests/unit/support.c tests/unit/support.h
tests_check_engine_SOURCES = tests/unit/engine.c $(test_support)
tests_check_kernels_SOURCES = tests/unit/kernels.c tests/unit/bench.c tests/unit/bench.h $(test_support)
else
check-local:
	@echo "make check needs cmocka (libcmocka-dev); install it and run configure again" >&2; exit 1
endif
