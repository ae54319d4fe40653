libcore_la_SOURCES += \
	eval/audit/audit.c eval/audit/audit.h eval/audit/bounds.c eval/audit/bounds.h \
	eval/audit/evidence.c eval/audit/evidence.h eval/audit/reference.c eval/audit/reference.h \
	eval/audit/snapshot.c eval/audit/snapshot.h eval/audit/soundness.c eval/audit/soundness.h \
	eval/bench/bench.c eval/bench/bench.h eval/bench/limits.c eval/bench/limits.h \
	eval/bench/profile.c eval/bench/profile.h eval/check/baseline.c eval/check/baseline.h \
	eval/check/check.c eval/check/check.h eval/check/cure.c eval/check/cure.h \
	eval/check/examiner.c eval/check/examiner.h eval/check/findings.h eval/check/hearing.c \
	eval/check/hearing.h eval/check/inquest.c eval/check/inquest.h eval/check/ledger.c \
	eval/check/ledger.h eval/check/local_link.c eval/check/local_link.h eval/check/replay.c \
	eval/check/replay.h eval/check/result.c eval/check/result.h eval/check/rig.c \
	eval/check/rig.h eval/check/routes.c eval/check/routes.h eval/check/sweeps.c \
	eval/check/sweeps.h eval/check/verdict.c eval/check/verdict.h eval/check/wording.c \
	eval/check/wording.h eval/divergence.c eval/divergence.h eval/gates.c eval/gates.h \
	eval/identity.c eval/identity.h eval/link.c eval/link.h eval/measure.c eval/measure.h \
	eval/reports/builds.c eval/reports/builds.h \
	eval/reports/candidates.c eval/reports/candidates.h eval/reports/cells.h \
	eval/reports/chart.c eval/reports/chart.h eval/reports/csv.c eval/reports/csv.h \
	eval/reports/document.c eval/reports/document.h eval/reports/failures.c \
	eval/reports/failures.h eval/reports/publish.c eval/reports/publish.h eval/reports/report.c \
	eval/reports/report.h eval/reports/verdicts.c eval/reports/verdicts.h eval/results.c \
	eval/results.h eval/saved/layout.c eval/saved/layout.h eval/saved/logits_file.c \
	eval/saved/logits_file.h eval/saved/logits_writer.c eval/saved/logits_writer.h \
	eval/saved/record.c eval/saved/record.h eval/saved/run_reader.c eval/saved/run_reader.h \
	eval/saved/run_writer.c eval/saved/run_writer.h eval/scorer.c eval/scorer.h \
	eval/selftest/arena.c eval/selftest/arena.h eval/selftest/cases.c eval/selftest/cases.h \
	eval/selftest/expert_cases.c eval/selftest/listing.h eval/selftest/selftest.c \
	eval/selftest/selftest.h eval/selftest/sequence_cases.c eval/selftest/tester.c \
	eval/selftest/tester.h eval/selftest/values.c eval/shards/joining.c eval/shards/joining.h \
	eval/shards/merge.c eval/shards/merge.h eval/shards/shard.c eval/shards/shard.h \
	eval/statistics.c eval/statistics.h eval/tile.c eval/tile.h eval/tokenizers.c \
	eval/tokenizers.h
