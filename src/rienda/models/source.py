"""Where an embedder comes from, and its one conversion. Once that is done, this imports nothing heavy."""

import re
import shutil
import sys
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from xxhash import xxh3_64

from rienda.core.errors import SetupError
from rienda.models import hub

T = TypeVar("T")

FORMAT = 1  # raise it when a conversion would give other vectors
MANIFEST, GRAPH, TOKENIZER, WEIGHTS = "embedder.json", "model.onnx", "tokenizer.json", "model.safetensors"
DEFAULT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
SAMPLES, SAMPLE_BYTES = 64, 4096


class Manifest(msgspec.Struct):
    name: str
    fingerprint: str
    dimensions: int
    window: int  # in tokens
    pooling: Literal["mean", "first"]
    lower_case: bool


class _Reading(msgspec.Struct):
    max_seq_length: int | None = None
    do_lower_case: bool = False


class _Module(msgspec.Struct):
    path: str
    type: str


class _Pooling(msgspec.Struct):
    pooling_mode_mean_tokens: bool = False
    pooling_mode_cls_token: bool = False
    pooling_mode: str = ""  # as newer releases of sentence-transformers write it


def identify(source: str | Path) -> tuple[str, str]:
    """A model's name, and a fingerprint that differs whenever its vectors would. It downloads nothing."""
    if isinstance(source, str):
        return source.partition("@")[0], xxh3_64(_pinned(source).encode(), FORMAT).hexdigest()
    if (source / MANIFEST).is_file():
        manifest = read(source / MANIFEST, Manifest)
        return manifest.name, manifest.fingerprint
    digest, weights = xxh3_64(seed=FORMAT), hub.fetch(source, WEIGHTS)
    with weights.open("rb") as file:
        for sample in range(SAMPLES):
            file.seek(weights.stat().st_size * sample // SAMPLES)
            digest.update(file.read(SAMPLE_BYTES))
    return source.name, digest.hexdigest()


def converted(source: str | Path) -> Path:
    """The folder of the model as ONNX, which is downloaded and converted if it has to be."""
    if isinstance(source, Path) and (source / MANIFEST).is_file():
        return source
    name, fingerprint = identify(source)
    origin = _pinned(source) if isinstance(source, str) else source
    label = re.sub(r"[^\w.-]", "-", name.rpartition("/")[2])
    return hub.cached(f"{label}-{fingerprint}", lambda folder: _convert(origin, name, fingerprint, folder))


def read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=kind)
    except (OSError, ValueError) as error:
        raise SetupError(f"Can't use {path}: {error}.") from None


def _pinned(name: str) -> str:
    return f"{name}@{DEFAULT_REVISION}" if name == DEFAULT_MODEL else name


def _convert(source: str | Path, name: str, fingerprint: str, folder: Path) -> None:
    from rienda.models import bert

    print(f"Preparing the embedder {name}. This happens once.", file=sys.stderr, flush=True)
    config = read(hub.fetch(source, "config.json"), bert.Config)
    reading = read(found, _Reading) if (found := hub.find(source, "sentence_bert_config.json")) else _Reading()
    positions = config.max_position_embeddings - config.first_position
    window = min(reading.max_seq_length or positions, positions)
    manifest = Manifest(name, fingerprint, config.hidden_size, window, _pooling(source), reading.do_lower_case)
    shutil.copyfile(hub.fetch(source, TOKENIZER), folder / TOKENIZER)
    bert.convert(config, hub.fetch(source, WEIGHTS), folder / GRAPH)
    (folder / MANIFEST).write_bytes(msgspec.json.encode(manifest))


def _pooling(source: str | Path) -> Literal["mean", "first"]:
    modules = read(found, list[_Module]) if (found := hub.find(source, "modules.json")) else []
    paths = {module.type.rpartition(".")[2]: module.path for module in modules}
    if others := paths.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise SetupError(f"The model {source} has a {min(others)} module, which Rienda can't convert.")
    if "Pooling" not in paths:
        return "mean"
    pooling = read(hub.fetch(source, f"{paths['Pooling']}/config.json"), _Pooling)
    if pooling.pooling_mode_cls_token or pooling.pooling_mode == "cls":
        return "first"
    if pooling.pooling_mode_mean_tokens or pooling.pooling_mode == "mean":
        return "mean"
    raise SetupError(f"The model {source} pools by neither the mean nor the first token, so Rienda can't convert it.")
