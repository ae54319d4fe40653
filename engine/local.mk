libcore_la_SOURCES += \
	engine/activations.c engine/activations.h engine/attention.c engine/caches.c engine/caches.h \
	engine/continuations.c engine/continuations.h engine/decoder.c engine/decoder.h \
	engine/delta.c engine/experts.c engine/families/deepseek2.c engine/families/gemma.c \
	engine/families/gpt2.c engine/families/gpt_oss.c engine/families/llama.c \
	engine/families/qwen35.c engine/family.c engine/family.h engine/fit.c engine/fit.h \
	engine/generator.c engine/generator.h engine/known_keys.c engine/known_keys.h engine/kv.c \
	engine/kv.h engine/latent.c engine/model.c engine/model.h engine/organs.h engine/pass.c \
	engine/pass.h engine/roles.c engine/roles.h engine/rope.c engine/rope.h engine/sampler.c \
	engine/sampler.h engine/shape.c engine/shape.h engine/shape_keys.c engine/step.c \
	engine/step.h engine/weights.c engine/weights.h
