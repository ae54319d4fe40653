libcore_la_SOURCES += \
	quantize/calibrate.c quantize/calibrate.h quantize/crew.c quantize/crew.h \
	quantize/cuda_encoders.h quantize/encode/encoders.c quantize/encode/encoders.h \
	quantize/encode/feedback.h quantize/encode/lattices.h quantize/encode/list.h \
	quantize/encode/neighbours.c quantize/encode/neighbours.h quantize/encode/panel.h \
	quantize/encode/plain.c quantize/encode/runs.h quantize/encode/scan.h \
	quantize/encode/search.h quantize/encode/single_scale.h quantize/encode/two_scales.h \
	quantize/facts.c quantize/facts.h quantize/feedback/algebra.h quantize/feedback/draft.c \
	quantize/feedback/draft.h quantize/feedback/factor.c quantize/feedback/factor.h \
	quantize/feedback/group.c quantize/feedback/group.h quantize/feedback/host_algebra.c \
	quantize/feedback/matrix.c quantize/feedback/matrix.h quantize/feedback/moments.c \
	quantize/feedback/moments.h quantize/feedback/rounding.c quantize/feedback/rounding.h \
	quantize/feedback/walk.c quantize/feedback/walk.h quantize/imatrix.c quantize/imatrix.h \
	quantize/imatrix_file.c quantize/imatrix_file.h quantize/mixes.c quantize/mixes.h \
	quantize/naming.c quantize/naming.h quantize/offload.c quantize/offload.h \
	quantize/own_text.c quantize/own_text.h quantize/plan.c quantize/plan.h quantize/quantizer.c \
	quantize/quantizer.h quantize/recipe.c quantize/recipe.h quantize/rescale.c \
	quantize/rescale.h quantize/rule_index.c quantize/rule_index.h \
	quantize/stand_ins.c quantize/stand_ins.h quantize/sizing/budget.c quantize/sizing/budget.h \
	quantize/sizing/knapsack.c quantize/sizing/knapsack.h quantize/sizing/probes.c \
	quantize/sizing/probes.h quantize/sizing/sensitivity.c quantize/sizing/sensitivity.h \
	quantize/synth/blueprint.c quantize/synth/synth.c quantize/synth/synth.h \
	quantize/synth/trainer.c quantize/synth/trainer.h

BUILT_SOURCES += quantize/openings.inc
CLEANFILES += quantize/openings.inc
EXTRA_DIST += quantize/openings.txt

if X86
libavx2_la_SOURCES += quantize/encode/avx2.c
libavx512_la_SOURCES += quantize/encode/avx512.c
endif

if CUDA
assay_cuda_la_SOURCES += \
	quantize/cuda/algebra.c quantize/cuda/encode.cu quantize/cuda/feedback.cu \
	quantize/cuda/internal.h quantize/cuda/moves.cu quantize/cuda/neighbours.cuh
endif
