"""Usage: convert_vocabularies.py SOURCE FOLDER...

Writes FOLDER/theirs.gguf with the converter in llama.cpp's SOURCE. It is a program of its own
because that converter needs its own gguf package, and takes many folders because it starts slowly.
"""

import importlib
import sys

source, *folders = sys.argv[1:]
sys.path[:0] = [source, f"{source}/gguf-py"]
converter = importlib.import_module("convert_hf_to_gguf")

# It knows a pre-tokenizer by a hash of the ids that a published vocabulary gives.
importlib.import_module("conversion.base").TextModel.get_vocab_base_pre = lambda *_: "unknown"

for folder in folders:
    sys.argv[1:] = [folder, "--vocab-only", "--outfile", f"{folder}/theirs.gguf"]
    converter.main()
