"""Fuzz the parsers of tests/support/parsers.py with atheris. CI does not run this.

    pip install '.[fuzz]'
    python tests/fuzz/fuzz.py FOLDER -max_total_time=300 [NAME...]

Options that begin with a dash are libFuzzer's. FOLDER keeps the corpus from run to run, and gets a file for each
place at which a parser raised something other than a refusal. The exit status is 1 if there is any.
"""

import os
import sys
import tempfile
import traceback
from pathlib import Path
from random import Random

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))
with atheris.instrument_imports(include=["fallow"]):
    from support.parsers import PARSERS, TOKENS, mutated


def mutate(data: bytes, most_bytes: int, seed: int) -> bytes:
    """Mostly by words, since few changes of bytes leave JSON or TOML whole."""
    random = Random(seed)
    if len(data) < 2 or random.random() < 0.3:
        return atheris.Mutate(data, most_bytes)
    text = mutated(data[1:].decode(errors="surrogateescape"), random)
    return (data[:1] + text.encode(errors="surrogateescape"))[:most_bytes]


def main() -> None:
    folder, *chosen = (word for word in sys.argv[1:] if not word.startswith("-"))
    corpus, faults, names = Path(folder, "corpus"), Path(folder, "faults"), chosen or list(PARSERS)
    corpus.mkdir(parents=True, exist_ok=True)
    faults.mkdir(exist_ok=True)
    # An input's first byte chooses the parser.
    for number, name in enumerate(names):
        for position, sample in enumerate(PARSERS[name].samples):
            (corpus / f"{name}-{position}").write_bytes(bytes([number]) + sample.encode())
    words = ("".join(f"\\x{byte:02x}" for byte in token.encode()) for token in TOKENS if len(token) < 60)
    Path(folder, "tokens").write_text("".join(f'"{word}"\n' for word in words))
    scratch = Path(tempfile.mkdtemp(dir=folder))

    def try_one(data: bytes) -> None:
        name = names[data[0] % len(names)] if data else names[0]
        try:
            if PARSERS[name].stays_in_its_folder(data):
                PARSERS[name].outcome(data[1:], scratch)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            path = faults / f"{name}-{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if not path.exists():
                path.write_bytes(data[1:])
                traceback.print_exc()

    options = [f"-dict={folder}/tokens", f"-artifact_prefix={faults}/", "-max_len=8192", "-timeout=20"]
    # A file may name standard input as its source.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if os.fork() == 0:
        options += [word for word in sys.argv if word.startswith("-")]
        atheris.Setup([sys.argv[0], str(corpus), *options], try_one, custom_mutator=mutate)
        atheris.Fuzz()
    os.wait()
    sys.exit("".join(f"{path}\n" for path in faults.iterdir()) or None)


if __name__ == "__main__":
    main()
