libcore_la_SOURCES += \
	engine/tokenizer/agreement.c engine/tokenizer/agreement.h engine/tokenizer/lexicon.c \
	engine/tokenizer/lexicon.h engine/tokenizer/literals.c engine/tokenizer/literals.h \
	engine/tokenizer/merger.c engine/tokenizer/merger.h engine/tokenizer/special.c \
	engine/tokenizer/special.h engine/tokenizer/splitter.c engine/tokenizer/splitter.h \
	engine/tokenizer/state.h engine/tokenizer/tokenizer.c engine/tokenizer/tokenizer.h \
	engine/tokenizer/unicode15.c engine/tokenizer/unicode15.h engine/tokenizer/vocabulary.c \
	engine/tokenizer/vocabulary.h
