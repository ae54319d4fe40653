libcore_la_SOURCES += \
	kernels/area.c kernels/area.h \
	kernels/audit/audit.c kernels/audit/audit.h \
	kernels/audit/backward_cases.c \
	kernels/audit/bounds.c kernels/audit/bounds.h \
	kernels/audit/case.h \
	kernels/audit/case_values.c \
	kernels/audit/cases.c kernels/audit/cases.h \
	kernels/audit/evidence.c kernels/audit/evidence.h \
	kernels/audit/listing.c kernels/audit/listing.h \
	kernels/audit/preconditions.h \
	kernels/audit/reference.c kernels/audit/reference.h \
	kernels/audit/snapshot.c kernels/audit/snapshot.h \
	kernels/audit/validate.c kernels/audit/validate.h \
	kernels/audit/words.c kernels/audit/words.h \
	kernels/backend.c kernels/backend.h \
	kernels/cpu/attention.c \
	kernels/cpu/backward/attention.c \
	kernels/cpu/backward/backward.h kernels/cpu/backward/delta.c \
	kernels/cpu/backward/gemm.c kernels/cpu/backward/gemm.h kernels/cpu/backward/matmul.c \
	kernels/cpu/backward/recurrence.c kernels/cpu/backward/recurrence.h \
	kernels/cpu/backward/rows.c kernels/cpu/backward/scan.c kernels/cpu/backward/table.c \
	kernels/cpu/blas.c kernels/cpu/blas.h \
	kernels/cpu/cpu.c kernels/cpu/cpu.h \
	kernels/cpu/delta.c kernels/cpu/delta.h \
	kernels/cpu/digest.c \
	kernels/cpu/experts.c \
	kernels/cpu/internal.h \
	kernels/cpu/isa.c kernels/cpu/isa.h \
	kernels/cpu/loops.h \
	kernels/cpu/matmul.c kernels/cpu/matmul.h \
	kernels/cpu/panels.c kernels/cpu/panels.h \
	kernels/cpu/plain.c \
	kernels/cpu/routing.c kernels/cpu/routing.h \
	kernels/cpu/rows.c kernels/cpu/rows.h \
	kernels/cpu/scan.c kernels/cpu/scan.h \
	kernels/cpu/select.c kernels/cpu/selection.h kernels/cpu/kvarn.c \
	kernels/cpu/squares.c \
	kernels/cpu/stored.h \
	kernels/cpu/unpack.h kernels/cpu/unpack_lattices.h \
	kernels/cpu/vectors.h \
	kernels/device.c kernels/device.h kernels/integrated.c kernels/integrated.h \
	kernels/digest.h \
	kernels/exponential.h \
	kernels/guard.h \
	kernels/module.h \
	kernels/ops.h \
	kernels/ops/activate.c \
	kernels/ops/attention.c \
	kernels/ops/combine.c \
	kernels/ops/convolve.c \
	kernels/ops/decode.c \
	kernels/ops/delta.c \
	kernels/ops/digest.c \
	kernels/ops/experts.c \
	kernels/ops/gated.c \
	kernels/ops/gather.c \
	kernels/ops/group_norm.c \
	kernels/ops/hadamard.c \
	kernels/ops/heads.c \
	kernels/ops/info.c kernels/ops/info.h \
	kernels/ops/matmul.c \
	kernels/ops/mix.c \
	kernels/ops/norm.c \
	kernels/ops/round.c \
	kernels/ops/route.c \
	kernels/ops/scan.c kernels/ops/select.c kernels/ops/dots.c kernels/ops/inject.c kernels/ops/kvarn.c \
	kernels/ops/score.c \
	kernels/ops/squares.c \
	kernels/hadamard.h \
	kernels/recurrent.h kernels/sparse.h kernels/streams.h kernels/kvarn.h \
	kernels/round.h \
	kernels/signs.h kernels/slopes.h \
	kernels/switches.c kernels/switches.h \
	kernels/tape.c kernels/tape.h

if X86
libavx2_la_SOURCES += kernels/cpu/avx2.c
libavx512_la_SOURCES += kernels/cpu/avx512.c
endif

if AARCH64
libcore_la_SOURCES += kernels/cpu/neon.c
endif

if CUDA
assay_cuda_la_SOURCES += \
	kernels/cuda/activation.cuh kernels/cuda/attention.cuh kernels/cuda/backend.c \
	kernels/cuda/backward/attention.cu kernels/cuda/backward/bf16_copies.cuh \
	kernels/cuda/backward/convolve.cu kernels/cuda/backward/experts.cu \
	kernels/cuda/backward/flash.cu kernels/cuda/backward/matmul.cu \
	kernels/cuda/backward/norm.cu kernels/cuda/backward/recurrent.cu \
	kernels/cuda/backward/rows.cu kernels/cuda/backward/score.cu kernels/cuda/cache_rounding.cu \
	kernels/cuda/caches.cuh kernels/cuda/common.cuh kernels/cuda/convolve.cu \
	kernels/cuda/capture.c kernels/cuda/copies.c kernels/cuda/decode.cu kernels/cuda/delta.cu kernels/cuda/delta.cuh \
	kernels/cuda/delta_chunked.cu kernels/cuda/digest.cu kernels/cuda/experts.cu \
	kernels/cuda/experts_hopper.cu kernels/cuda/flash.cu kernels/cuda/flash_faults.cuh \
	kernels/cuda/flash_hopper.cu kernels/cuda/flash_sparse.cu kernels/cuda/formats.cuh \
	kernels/cuda/gated_hopper.cu kernels/cuda/hadamard.cu kernels/cuda/heads.cu \
	kernels/cuda/hopper.cuh kernels/cuda/hopper_matmul.cuh kernels/cuda/internal.h \
	kernels/cuda/items.cuh kernels/cuda/matmul.c kernels/cuda/matmul_inputs.cu kernels/cuda/matmul_inputs.cuh \
	kernels/cuda/matmul_narrow.cu kernels/cuda/flash_masked.cu \
	kernels/cuda/matvec.cu kernels/cuda/matvec.cuh kernels/cuda/matvec_codes.cu \
	kernels/cuda/picks.cuh kernels/cuda/plain.cu kernels/cuda/recurrent.cu kernels/cuda/round.cu \
	kernels/cuda/routing.cu kernels/cuda/scan_chunked.cu kernels/cuda/score.cu \
	kernels/cuda/score_bands.cuh kernels/cuda/select.cu kernels/cuda/sequences.cuh \
	kernels/cuda/softmax.cuh kernels/cuda/sparse.cu kernels/cuda/split_fp16.cuh \
	kernels/cuda/split_kv.cu kernels/cuda/squares.cu kernels/cuda/state_columns.cuh \
	kernels/cuda/streams.cu kernels/cuda/tensor_cores.cuh kernels/cuda/tiles.cuh \
	kernels/faults.c kernels/faults.h kernels/graphs.c kernels/graphs.h
endif
