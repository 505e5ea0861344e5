"""Embedders for tests: the real default, and a tiny BERT with random weights that needs no download."""

import json
from functools import cache

from rienda.core.errors import SetupError
from tests.support import missing
from tests.vectors.backends import needs

HIDDEN, HEADS, LAYERS, WINDOW = 32, 4, 2, 64
LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789"


@cache
def _download_fault():
    from rienda.models import source

    try:
        source.converted(source.DEFAULT_MODEL)
    except SetupError as error:
        return str(error)


def needs_default_model():
    needs("onnxruntime")
    if fault := _download_fault():
        missing(fault)


def tiny_bert(folder, seed=0, **config):
    """Writes the files of a sentence-transformers model, and gives its weights."""
    needs("onnxruntime")
    import numpy as np
    from safetensors.numpy import save_file
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    pieces = ["[UNK]", "[CLS]", *LETTERS, *(f"##{letter}" for letter in LETTERS)]
    shapes = {
        "embeddings.word_embeddings": (len(pieces), HIDDEN),
        "embeddings.position_embeddings": (WINDOW + 2, HIDDEN),
        "embeddings.token_type_embeddings": (2, HIDDEN),
        "embeddings.LayerNorm": (HIDDEN,),
    }
    for layer in (f"encoder.layer.{n}" for n in range(LAYERS)):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            shapes[f"{layer}.attention.{name}"] = (HIDDEN, HIDDEN)
        shapes |= {f"{layer}.intermediate.dense": (64, HIDDEN), f"{layer}.output.dense": (HIDDEN, 64)}
        shapes |= {f"{layer}.attention.output.LayerNorm": (HIDDEN,), f"{layer}.output.LayerNorm": (HIDDEN,)}
    chance, weights = np.random.default_rng(seed), {}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = chance.normal("LayerNorm" in name, 0.2, shape).astype(np.float32)
        weights[f"{name}.bias"] = chance.normal(0, 0.05, shape[0]).astype(np.float32)

    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "model.safetensors")
    tokenizer = Tokenizer(models.WordPiece({piece: n for n, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    sizes = {"hidden_size": HIDDEN, "num_attention_heads": HEADS, "num_hidden_layers": LAYERS}
    config = {"model_type": "bert", "max_position_embeddings": WINDOW + 2, **sizes, **config}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": WINDOW, "do_lower_case": True}))
    return weights
