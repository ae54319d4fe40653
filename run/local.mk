libcore_la_SOURCES += \
	run/card/card.c run/card/card.h \
	run/card/choices.c run/card/choices.h \
	run/card/files.c \
	run/card/front_matter.c \
	run/card/listing.c run/card/listing.h \
	run/card/merging.c run/card/merging.h \
	run/card/methods.c \
	run/card/sections.h \
	run/card/updating.c run/card/updating.h \
	run/card/usage.c \
	run/checking.c run/checking.h \
	run/early_baseline.c run/early_baseline.h \
	run/described.c run/described.h \
	run/earlier.c run/earlier.h \
	run/editing.c run/editing.h \
	run/estimate.c run/estimate.h \
	run/file.c run/file.h \
	run/fingerprints.c run/fingerprints.h \
	run/folder.c run/folder.h \
	run/job.h \
	run/measuring.c run/measuring.h \
	run/model_folder.c run/model_folder.h \
	run/ollama/go_template.c run/ollama/go_template.h \
	run/ollama/settings.c run/ollama/settings.h \
	run/ollama/turns.c run/ollama/turns.h \
	run/overlaps.c run/overlaps.h \
	run/plan_file.c run/plan_file.h \
	run/preview.c run/preview.h \
	run/projector.c run/projector.h \
	run/public.c run/public.h \
	run/publication.c run/publication.h \
	run/quantizing.c run/quantizing.h \
	run/reporting.c run/reporting.h \
	run/resume.c run/resume.h \
	run/run.c run/run.h \
	run/slurm.c run/slurm.h \
	run/state.h \
	run/summary.c run/summary.h \
	run/tasks.c run/tasks.h \
	run/texts.c run/texts.h \
	run/upgrade.c run/upgrade.h \
	run/writing.c run/writing.h
