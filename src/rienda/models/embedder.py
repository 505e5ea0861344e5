"""A sentence embedder on this machine's CPU. It may be used from several threads at once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from rienda.core.errors import SetupError
from rienda.models import source

MAX_CHARS_PER_TOKEN = 32  # so that a huge text costs no more than the part of it that is read


class LocalEmbedder:
    def __init__(self, folder: Path) -> None:
        manifest = self._manifest = source.read(folder / source.MANIFEST, source.Manifest)
        self.name, self.dimensions, self.window = manifest.name, manifest.dimensions, manifest.window
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # one text is too little to share out; many texts go to many threads
        try:
            self._tokenizer = Tokenizer.from_file(str(folder / source.TOKENIZER))
            self._session = onnxruntime.InferenceSession(folder / source.GRAPH, options, ["CPUExecutionProvider"])
        except Exception as error:  # both libraries raise errors that have no narrower base
            raise SetupError(f"The embedder in {folder} is damaged ({error}). Delete that folder.") from None
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self.window)

    @classmethod
    def load(cls, model: str | Path = source.DEFAULT_MODEL) -> "LocalEmbedder":
        """From Hugging Face by name, or from a folder."""
        return cls(source.converted(model))

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """One row of unit length for each text."""
        vectors = np.empty((len(texts), self.dimensions), np.float32)
        for row, text in zip(vectors, texts, strict=True):
            states = self._session.run(None, {"ids": np.array([self._encode(text).ids], np.int64)})[0][0]
            row[:] = states[0] if self._manifest.pooling == "first" else states.sum(axis=0)
            row /= np.linalg.norm(row)
        return vectors

    def is_cut(self, text: str) -> bool:
        return len(text) > self.window * MAX_CHARS_PER_TOKEN or bool(self._encode(text).overflowing)

    def _encode(self, text: str) -> Encoding:
        text = text[: self.window * MAX_CHARS_PER_TOKEN]
        return self._tokenizer.encode(text.lower() if self._manifest.lower_case else text)
