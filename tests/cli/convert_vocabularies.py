"""Usage: convert_vocabularies.py SOURCE FOLDER...

Writes FOLDER/theirs.gguf with the converter in llama.cpp's SOURCE. It is a program of its own
because that converter needs its own gguf package, and takes many folders because it starts slowly.
"""

import importlib
import sys

source, *folders = sys.argv[1:]
sys.path[:0] = [source, f"{source}/gguf-py"]
converter = importlib.import_module("convert_hf_to_gguf")


def name_of(model, tokenizer):
    """It knows a pre-tokenizer by a hash of the ids that a published vocabulary gives."""
    if not (model.dir_model / "tiktoken.model").exists():
        return "unknown"
    if type(tokenizer).__name__ != "TikTokenTokenizer":  # Transformers' guess at the pattern
        raise NotImplementedError
    return "kimi-k2"


importlib.import_module("conversion.base").TextModel.get_vocab_base_pre = name_of

for folder in folders:
    sys.argv[1:] = [folder, "--vocab-only", "--outfile", f"{folder}/theirs.gguf"]
    converter.main()
