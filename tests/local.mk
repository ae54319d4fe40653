# The unit tests. Those that drive the program from outside are run by scripts/test.
EXTRA_DIST += tests/cli tests/requirements.txt

if CMOCKA
check_PROGRAMS = tests/check_encoders tests/check_engine tests/check_experts tests/check_kernels
TESTS = $(check_PROGRAMS)
LDADD = libcore.la $(CMOCKA_LIBS)
AM_CPPFLAGS += $(CMOCKA_CFLAGS)

test_support = tests/unit/support.c tests/unit/support.h
test_bench = tests/unit/bench.c tests/unit/bench.h $(test_support)
tests_check_encoders_SOURCES = tests/unit/encoders.c $(test_support)
tests_check_experts_SOURCES = tests/unit/experts.c $(test_bench)
tests_check_engine_SOURCES = tests/unit/engine.c $(test_support)
tests_check_kernels_SOURCES = tests/unit/kernels.c $(test_bench)
else
check-local:
	@echo "make check needs cmocka (libcmocka-dev); install it and run configure again" >&2; exit 1
endif
