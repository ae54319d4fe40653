libcore_la_SOURCES += \
	quantize/convert/tokenizer/added_tokens.c quantize/convert/tokenizer/added_tokens.h \
	quantize/convert/tokenizer/byte_level.c quantize/convert/tokenizer/byte_level.h \
	quantize/convert/tokenizer/characters.c quantize/convert/tokenizer/characters.h \
	quantize/convert/tokenizer/files.c quantize/convert/tokenizer/files.h \
	quantize/convert/tokenizer/roles.c quantize/convert/tokenizer/roles.h \
	quantize/convert/tokenizer/sentencepiece.c quantize/convert/tokenizer/sentencepiece.h \
	quantize/convert/tokenizer/stages.c quantize/convert/tokenizer/stages.h \
	quantize/convert/tokenizer/tekken.c quantize/convert/tokenizer/tekken.h \
	quantize/convert/tokenizer/templates.c quantize/convert/tokenizer/templates.h \
	quantize/convert/tokenizer/token_list.c quantize/convert/tokenizer/token_list.h \
	quantize/convert/tokenizer/tokenizer.c quantize/convert/tokenizer/tokenizer.h \
	quantize/convert/tokenizer/tokenizer_json.c quantize/convert/tokenizer/tokenizer_json.h
