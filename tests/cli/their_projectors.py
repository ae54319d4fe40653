"""Runs llama.cpp's convert_hf_to_gguf.py --mmproj on several checkpoints.

    their_projectors.py SOURCE TYPE,... FOLDER...

Each FOLDER gets a file theirs-TYPE.gguf for each type. This is a program because the converter
needs its own gguf package, which is newer than the tests'.
"""

import runpy
import sys


def main(source, types, *folders):
    sys.path[:0] = [source, f"{source}/gguf-py"]
    for folder in folders:
        for name in types.split(","):
            sys.argv = [
                "convert",
                folder,
                "--mmproj",
                "--outtype",
                name,
                "--outfile",
                f"{folder}/theirs-{name}.gguf",
            ]
            runpy.run_path(f"{source}/convert_hf_to_gguf.py", run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
