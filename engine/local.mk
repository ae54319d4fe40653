libcore_la_SOURCES += \
	engine/activations.c engine/activations.h \
	engine/attention.c \
	engine/caches.c engine/caches.h \
	engine/continuations.c engine/continuations.h \
	engine/decoder.c engine/decoder.h \
	engine/delta.c \
	engine/experts.c \
	engine/families/deepseek2.c \
	engine/families/gemma.c \
	engine/families/gpt2.c \
	engine/families/gpt_oss.c \
	engine/families/llama.c \
	engine/families/qwen35.c \
	engine/family.c engine/family.h \
	engine/fit.c engine/fit.h \
	engine/generator.c engine/generator.h \
	engine/hparams.c engine/hparams.h \
	engine/hparams_keys.c \
	engine/known_keys.c engine/known_keys.h \
	engine/kv.c engine/kv.h \
	engine/mla.c \
	engine/model.c engine/model.h \
	engine/pass.c engine/pass.h \
	engine/roles.c engine/roles.h \
	engine/rope.c engine/rope.h \
	engine/sampler.c engine/sampler.h \
	engine/step.c engine/step.h \
	engine/sublayers.h \
	engine/tokenizer/agreement.c engine/tokenizer/agreement.h \
	engine/tokenizer/lexicon.c engine/tokenizer/lexicon.h \
	engine/tokenizer/literals.c engine/tokenizer/literals.h \
	engine/tokenizer/merger.c engine/tokenizer/merger.h \
	engine/tokenizer/special.c engine/tokenizer/special.h \
	engine/tokenizer/splitter.c engine/tokenizer/splitter.h \
	engine/tokenizer/state.h \
	engine/tokenizer/tokenizer.c engine/tokenizer/tokenizer.h \
	engine/tokenizer/unicode15.c engine/tokenizer/unicode15.h \
	engine/tokenizer/vocabulary.c engine/tokenizer/vocabulary.h \
	engine/weights.c engine/weights.h
