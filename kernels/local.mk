libcore_la_SOURCES += \
	kernels/area.c kernels/area.h kernels/backend.h kernels/cpu/attention.c kernels/cpu/cpu.c \
	kernels/cpu/cpu.h kernels/cpu/experts.c kernels/cpu/internal.h kernels/cpu/isa.h \
	kernels/cpu/loops.h kernels/cpu/matmul.c kernels/cpu/panels.c kernels/cpu/panels.h \
	kernels/cpu/plain.c kernels/cpu/rows.c kernels/cpu/squares.c kernels/device.c \
	kernels/device.h kernels/guard.h kernels/module.h kernels/ops.h

if X86
libavx2_la_SOURCES += kernels/cpu/avx2.c
libavx512_la_SOURCES += kernels/cpu/avx512.c
endif

if CUDA
assay_cuda_la_SOURCES += \
	kernels/cuda/attention.cu kernels/cuda/backend.c kernels/cuda/common.cuh \
	kernels/cuda/decode.cu kernels/cuda/experts.cu kernels/cuda/heads.cu \
	kernels/cuda/internal.h kernels/cuda/matmul.c kernels/cuda/operands.cu \
	kernels/cuda/routing.cu kernels/cuda/score.cu kernels/cuda/squares.cu \
	kernels/cuda/tensor_cores.cuh
endif
