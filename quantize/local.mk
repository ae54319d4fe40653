libcore_la_SOURCES += \
	quantize/convert/card.c quantize/convert/card.h quantize/convert/checkpoint.c \
	quantize/convert/checkpoint.h quantize/convert/config.c quantize/convert/config.h \
	quantize/convert/dialects.c quantize/convert/dialects.h quantize/convert/safetensors.c \
	quantize/convert/safetensors.h quantize/convert/sentencepiece.c \
	quantize/convert/sentencepiece.h quantize/convert/tensors.c quantize/convert/tensors.h \
	quantize/convert/token_list.c quantize/convert/token_list.h quantize/convert/tokenizer.c \
	quantize/convert/tokenizer.h quantize/convert/tokenizer_json.c \
	quantize/convert/tokenizer_json.h quantize/encode/encoders.c quantize/encode/encoders.h \
	quantize/encode/list.h quantize/encode/plain.c quantize/encode/search.h \
	quantize/encode/single_scale.h quantize/encode/two_scales.h quantize/facts.c \
	quantize/facts.h quantize/mixes.c quantize/mixes.h quantize/naming.c quantize/naming.h \
	quantize/plan.c quantize/plan.h quantize/quantizer.c quantize/quantizer.h \
	quantize/synth/synth.c quantize/synth/synth.h quantize/synth/trainer.c \
	quantize/synth/trainer.h

if X86
libavx2_la_SOURCES += quantize/encode/avx2.c
libavx512_la_SOURCES += quantize/encode/avx512.c
endif
