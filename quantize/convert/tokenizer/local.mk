libcore_la_SOURCES += \
	quantize/convert/tokenizer/sentencepiece.c quantize/convert/tokenizer/sentencepiece.h \
	quantize/convert/tokenizer/token_list.c quantize/convert/tokenizer/token_list.h \
	quantize/convert/tokenizer/tokenizer.c quantize/convert/tokenizer/tokenizer.h \
	quantize/convert/tokenizer/tokenizer_json.c quantize/convert/tokenizer/tokenizer_json.h
