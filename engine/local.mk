libcore_la_SOURCES += \
	engine/activations.c engine/activations.h \
	engine/attention.c engine/attention.h \
	engine/backward.c engine/backward.h engine/backward_fit.c engine/backward_fit.h \
	engine/caches.c engine/caches.h \
	engine/chat/template.c engine/chat/template.h \
	engine/continuations.c engine/continuations.h \
	engine/decoder.c engine/decoder.h \
	engine/experts.c engine/experts.h \
	engine/families.c engine/families.h engine/family_lookup.c \
	engine/family.c engine/family.h \
	engine/dry_run.c engine/dry_run.h \
	engine/fit.c engine/fit.h \
	engine/forward.c engine/forward.h \
	engine/generator.c engine/generator.h \
	engine/hadamard.c engine/hadamard.h \
	engine/host_stream.c engine/host_stream.h \
	engine/hparams.c engine/hparams.h \
	engine/hparams_keys.c \
	engine/known_keys.c engine/known_keys.h \
	engine/indexer.c engine/indexer.h engine/block_indexer.c engine/block_indexer.h \
	engine/hyper_connections.c engine/hyper_connections.h \
	engine/ngrams.c engine/ngrams.h engine/ngram_keys.c engine/ngram_keys.h \
	engine/kv.c engine/kv.h \
	engine/mixer.h \
	engine/mixers/attention.c \
	engine/mixers/delta_net.c \
	engine/mixers/kda.c \
	engine/mixers/mamba2.c \
	engine/mixers/mla.c \
	engine/mixers/short_conv.c \
	engine/mixers/table.c \
	engine/model.c engine/model.h \
	engine/model_keys.c engine/model_keys.h \
	engine/mtp.c engine/mtp.h \
	engine/mtp_tensors.c engine/mtp_tensors.h \
	engine/pass.c engine/pass.h \
	engine/roles.c engine/roles.h \
	engine/rope.c engine/rope.h \
	engine/sampler.c engine/sampler.h \
	engine/sliding_cache.c engine/sliding_cache.h \
	engine/step.c engine/step.h \
	engine/step_activations.c engine/step_decoding.c \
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

BUILT_SOURCES += engine/chat/render.inc
CLEANFILES += engine/chat/render.inc
EXTRA_DIST += engine/chat/render.py
