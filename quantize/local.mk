libcore_la_SOURCES += \
	quantize/allocate/budget.c quantize/allocate/budget.h \
	quantize/allocate/fisher.c quantize/allocate/fisher.h \
	quantize/allocate/knapsack.c quantize/allocate/knapsack.h \
	quantize/allocate/probes.c quantize/allocate/probes.h \
	quantize/allocate/sensitivity.c quantize/allocate/sensitivity.h \
	quantize/allocate/sizes.c quantize/allocate/sizes.h \
	quantize/awq.c quantize/awq.h \
	quantize/calibration.c quantize/calibration.h \
	quantize/cuda_encoders.h \
	quantize/defaults.c quantize/defaults.h \
	quantize/distil/adam.c quantize/distil/adam.h \
	quantize/distil/block_scales.h \
	quantize/distil/distil.c quantize/distil/distil.h \
	quantize/distil/factors.c quantize/distil/factors.h \
	quantize/distil/outputs.c quantize/distil/outputs.h \
	quantize/distil/rates.c quantize/distil/rates.h \
	quantize/distil/resident.c quantize/distil/resident.h \
	quantize/distil/schedule.c quantize/distil/schedule.h \
	quantize/encode/encoders.c quantize/encode/encoders.h \
	quantize/encode/gptq.h \
	quantize/encode/lattices.h \
	quantize/encode/list.h \
	quantize/encode/neighbours.c quantize/encode/neighbours.h \
	quantize/encode/panel.h \
	quantize/encode/plain.c \
	quantize/encode/scan.h \
	quantize/encode/search.h \
	quantize/encode/single_scale.h \
	quantize/encode/sub_blocks.h \
	quantize/encode/team.h \
	quantize/encode/two_scales.h \
	quantize/facts.c quantize/facts.h \
	quantize/gptq/algebra.h \
	quantize/gptq/factor.c quantize/gptq/factor.h \
	quantize/gptq/gptaq.c quantize/gptq/gptaq.h \
	quantize/gptq/residuals.c quantize/gptq/residuals.h \
	quantize/gptq/gptq.c quantize/gptq/gptq.h \
	quantize/gptq/group.c quantize/gptq/group.h quantize/gptq/group_encoding.c \
	quantize/gptq/hessian.c quantize/gptq/hessian.h \
	quantize/gptq/host_algebra.c \
	quantize/gptq/layer_fit.c quantize/gptq/layer_fit.h \
	quantize/gptq/layer_pass.c quantize/gptq/layer_pass.h \
	quantize/gptq/matrix.c quantize/gptq/matrix.h \
	quantize/gptq/outputs.c quantize/gptq/outputs.h \
	quantize/gptq/partial_model.c quantize/gptq/partial_model.h \
	quantize/gptq/rounding.c quantize/gptq/rounding.h \
	quantize/gptq/routed_inputs.c quantize/gptq/routed_inputs.h \
	quantize/gradient_dots.c quantize/gradient_dots.h \
	quantize/imatrix/collect.c quantize/imatrix/collect.h \
	quantize/imatrix/file.c quantize/imatrix/file.h \
	quantize/imatrix/imatrix.c quantize/imatrix/imatrix.h \
	quantize/file_names.c quantize/file_names.h \
	quantize/job.c quantize/job.h \
	quantize/llama_engine/gptq.c quantize/llama_engine/gptq.h \
	quantize/llama_engine/groups.c quantize/llama_engine/groups.h \
	quantize/llama_engine/imatrix.c quantize/llama_engine/imatrix.h \
	quantize/llama_engine/inputs.c quantize/llama_engine/inputs.h \
	quantize/llama_engine/kept.c quantize/llama_engine/kept.h \
	quantize/llama_engine/probes.c quantize/llama_engine/probes.h \
	quantize/llama_engine/sampling.c quantize/llama_engine/sampling.h \
	quantize/mixes.c quantize/mixes.h \
	quantize/offload.c quantize/offload.h \
	quantize/output.c quantize/output.h \
	quantize/own_text.c quantize/own_text.h \
	quantize/params.c quantize/params.h \
	quantize/plan.c quantize/plan.h \
	quantize/pool.c quantize/pool.h \
	quantize/quantizer.c quantize/quantizer.h \
	quantize/recipe.c quantize/recipe.h \
	quantize/rescaling.c quantize/rescaling.h \
	quantize/rotation.c quantize/rotation.h \
	quantize/rule_index.c quantize/rule_index.h \
	quantize/scaling.c quantize/scaling.h \
	quantize/settings.c quantize/settings.h \
	quantize/stand_ins.c quantize/stand_ins.h

BUILT_SOURCES += quantize/openings.inc
CLEANFILES += quantize/openings.inc
EXTRA_DIST += quantize/openings.txt

if X86
libavx2_la_SOURCES += quantize/encode/avx2.c
libavx512_la_SOURCES += quantize/encode/avx512.c
endif

if CUDA
assay_cuda_la_SOURCES += \
	quantize/cuda/algebra.c quantize/cuda/encode.cu quantize/cuda/gptq.cu \
	quantize/cuda/internal.h quantize/cuda/moves.cu quantize/cuda/neighbours.cuh quantize/cuda/panel_loops.cuh
endif
