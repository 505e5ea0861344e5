"""Coverage-guided fuzzing, with atheris: python -m tests.fuzz.run TARGET [libFuzzer's options].

TARGET is sse, restoring, chat, responses or messages. An input that fails is saved as crash-HASH.
"""

import sys

import atheris

with atheris.instrument_imports(include=["rienda.wire", "rienda.privacy.restorer", "rienda.privacy.values"]):
    from tests.fuzz.targets import opened

if __name__ == "__main__":
    program, name, *options = sys.argv
    with opened() as targets:
        atheris.Setup([program, "-max_len=96", "-len_control=0", *options], lambda data: targets[name](data) and None)
        atheris.Fuzz()
