# The unit tests. Those that drive the program from outside are run by scripts/test.
EXTRA_DIST += tests/cli tests/fuzz/cases tests/requirements.txt

fuzz_targets = tests/fuzz/targets.c tests/fuzz/targets.h
EXTRA_PROGRAMS = tests/fuzzer
tests_fuzzer_SOURCES = tests/fuzz/main.c $(fuzz_targets)
tests_fuzzer_LDFLAGS = -XCClinker -fsanitize=fuzzer
tests_fuzzer_LDADD = libcore.la

if CMOCKA
unit_tests = tests/check_engine tests/check_audit tests/check_encoders tests/check_experts \
	tests/check_few_rows tests/check_gptq tests/check_kernels tests/check_parsers tests/check_probe \
	tests/check_allocate tests/check_settings tests/check_tokenizers tests/check_options \
	tests/check_library tests/check_gradients tests/check_integrated tests/check_listed_rows \
	tests/check_offloading tests/check_offloading_simulated
check_PROGRAMS = $(unit_tests) tests/assay-sim tests/write-gradients
TESTS = $(unit_tests)
LDADD = libcore.la $(CMOCKA_LIBS)
AM_CPPFLAGS += $(CMOCKA_CFLAGS)

# The same as check, without building anything else.
unit-tests: $(unit_tests)
	$(MAKE) $(AM_MAKEFLAGS) check-TESTS check_PROGRAMS=

test_support = tests/unit/support.c tests/unit/support.h
test_bench = tests/unit/bench.c tests/unit/bench.h $(test_support)
test_sim = kernels/faults.c kernels/faults.h kernels/graphs.c kernels/graphs.h \
	tests/sim/attention.c tests/sim/backend.c tests/sim/kernels.c tests/sim/sim.h \
	tests/sim/sparse.c
sim_ldflags = -Wl,--wrap=assay_device_open,--wrap=assay_module_symbol

tests_assay_sim_SOURCES = cli/main.c $(test_sim)
tests_assay_sim_CPPFLAGS = $(AM_CPPFLAGS) -DASSAY_FAULTS
tests_assay_sim_LDFLAGS = $(sim_ldflags)
tests_assay_sim_LDADD = libcli.la libcore.la

tests_write_gradients_SOURCES = tests/cli/write_gradients.c

tests_check_audit_SOURCES = tests/unit/audit.c $(test_support) $(test_sim)
tests_check_audit_CPPFLAGS = $(tests_assay_sim_CPPFLAGS)
tests_check_audit_LDFLAGS = $(sim_ldflags)
tests_check_encoders_SOURCES = tests/unit/encoders.c $(test_support)
tests_check_experts_SOURCES = tests/unit/experts.c $(test_bench)
tests_check_engine_SOURCES = tests/unit/engine.c $(test_support)
tests_check_few_rows_SOURCES = tests/unit/few_rows.c $(test_bench)
tests_check_gptq_SOURCES = tests/unit/gptq.c $(test_support)
tests_check_gradients_SOURCES = tests/unit/gradients.c $(test_support)
tests_check_kernels_SOURCES = tests/unit/kernels.c $(test_bench)
tests_check_offloading_SOURCES = tests/unit/offloading.c $(test_support)
tests_check_offloading_simulated_SOURCES = $(tests_check_offloading_SOURCES) $(test_sim)
tests_check_offloading_simulated_CPPFLAGS = $(tests_assay_sim_CPPFLAGS)
tests_check_offloading_simulated_LDFLAGS = $(sim_ldflags)
tests_check_parsers_SOURCES = tests/unit/parsers.c $(fuzz_targets) $(test_support)
tests_check_parsers_CPPFLAGS = $(AM_CPPFLAGS) -DASSAY_FUZZ_CASES=\"$(abs_top_srcdir)/tests/fuzz/cases\"
tests_check_probe_SOURCES = tests/unit/probe.c $(test_support)
tests_check_probe_LDADD = libprobe.la $(LDADD)
tests_check_allocate_SOURCES = tests/unit/allocate.c $(test_support)
tests_check_settings_SOURCES = tests/unit/settings.c $(test_support)
tests_check_tokenizers_SOURCES = tests/unit/tokenizers.c $(test_support)
tests_check_options_SOURCES = tests/unit/options.c $(test_support)
tests_check_listed_rows_SOURCES = tests/unit/listed_rows.c $(test_support)
tests_check_integrated_SOURCES = tests/unit/integrated.c $(test_support)

# It sees only the public header and the shared library, and compares them with the program.
tests_check_library_SOURCES = tests/unit/library.c
tests_check_library_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/include
tests_check_library_LDFLAGS = -no-install
tests_check_library_LDADD = libassay.la $(DEPS_LIBS) $(CMOCKA_LIBS)
EXTRA_tests_check_library_DEPENDENCIES = assay$(EXEEXT)
else
check-local:
	@echo "make check needs cmocka (libcmocka-dev); install it and run configure again" >&2; exit 1
endif
