libcore_la_SOURCES += quantize/convert/partial.c quantize/convert/partial.h
libcore_la_SOURCES += \
	quantize/convert/card.c quantize/convert/card.h quantize/convert/caveats.c \
	quantize/convert/caveats.h quantize/convert/checkpoint.c quantize/convert/checkpoint.h \
	quantize/convert/config.c quantize/convert/config.h quantize/convert/dialects.c \
	quantize/convert/dialects.h quantize/convert/families/deepseek2.c \
	quantize/convert/families/gemma.c quantize/convert/families/gpt2.c \
	quantize/convert/families/gpt_oss.c quantize/convert/families/llama.c \
	quantize/convert/families/qwen35.c quantize/convert/fetch.c quantize/convert/fetch.h \
	quantize/convert/front_matter.c quantize/convert/front_matter.h \
	quantize/convert/local_paths.c quantize/convert/local_paths.h quantize/convert/names.c \
	quantize/convert/names.h quantize/convert/rope_settings.c quantize/convert/rope_settings.h \
	quantize/convert/rows.c quantize/convert/rows.h quantize/convert/safetensors.c \
	quantize/convert/safetensors.h quantize/convert/sampling.c quantize/convert/sampling.h \
	quantize/convert/settings.c quantize/convert/settings.h quantize/convert/side_files.c \
	quantize/convert/side_files.h quantize/convert/tensors.c quantize/convert/tensors.h
