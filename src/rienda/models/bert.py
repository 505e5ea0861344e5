"""Turns a BERT-style encoder's safetensors into an int8 ONNX graph, without torch.

The graph reads one text at a time: `ids` [1, tokens] to `states` [1, tokens, hidden]. A batch would need padding, and
would share one quantisation scale, so that a text's vector would depend on its neighbours.
"""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors import SafetensorError, safe_open

from rienda.core.errors import SetupError

RUNTIME = "com.microsoft"  # ONNX Runtime's fused operators
FAMILIES = ("bert", "roberta", "xlm-roberta")
WEIGHT_LEVELS = 63  # 7 bits: with 8, sums overflow on x86 processors that lack VNNI


class Config(msgspec.Struct):
    model_type: str
    hidden_size: int
    num_attention_heads: int
    num_hidden_layers: int
    max_position_embeddings: int
    layer_norm_eps: float = 1e-12
    hidden_act: str = "gelu"
    position_embedding_type: str = "absolute"
    pad_token_id: int = 0

    def __post_init__(self) -> None:
        if self.model_type not in FAMILIES or (self.hidden_act, self.position_embedding_type) != ("gelu", "absolute"):
            raise ValueError(f"only {', '.join(FAMILIES)} models with GELU and absolute positions can be converted")

    @property
    def first_position(self) -> int:
        return 0 if self.model_type == "bert" else self.pad_token_id + 1


def convert(config: Config, weights: Path, target: Path) -> None:
    try:
        with safe_open(weights, "np") as tensors:
            onnx.save(_Graph(config, tensors).build(), target)
    except SafetensorError as error:
        raise SetupError(f"Can't convert {weights}: {error}.") from None


def _quantise(rows: NDArray[np.float32], levels: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Each row on a scale of its own. It overwrites `rows`, which may be most of the model."""
    scales = np.maximum(np.maximum(rows.max(axis=1), -rows.min(axis=1)), 1e-12) / levels
    rows /= scales[:, None]
    return np.rint(rows, out=rows).astype(np.int8), scales


class _Graph:
    def __init__(self, config: Config, tensors: Any) -> None:
        self._config, self._tensors = config, tensors
        names = tensors.keys()
        self._prefix = next((each for each in ("bert.", "roberta.") if any(n.startswith(each) for n in names)), "")
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def build(self) -> onnx.ModelProto:
        states = self._embed()
        for layer in range(self._config.num_hidden_layers):
            states = self._layer(states, f"encoder.layer.{layer}")
        self._nodes.append(helper.make_node("Identity", [states], ["states"]))
        ids = helper.make_tensor_value_info("ids", TensorProto.INT64, [1, "tokens"])
        output = helper.make_tensor_value_info("states", TensorProto.FLOAT, [1, "tokens", self._config.hidden_size])
        graph = helper.make_graph(self._nodes, "encoder", [ids], [output], self._constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(RUNTIME, 1)]
        return helper.make_model(graph, opset_imports=versions, ir_version=8)

    def _embed(self) -> str:
        words, scales = _quantise(self._weight("embeddings.word_embeddings.weight"), 127)
        rows = self._op("Cast", self._op("Gather", words, "ids"), to=TensorProto.FLOAT)
        tokens = self._op("Mul", rows, self._op("Gather", scales[:, None], "ids"))
        positions = self._weight("embeddings.position_embeddings.weight")[self._config.first_position :]
        positions += self._weight("embeddings.token_type_embeddings.weight")[0]
        used = self._op("Slice", positions, np.zeros(1, np.int64), self._op("Shape", "ids", start=1))
        return self._normalise(tokens, used, "embeddings.LayerNorm")

    def _layer(self, states: str, name: str) -> str:
        parts = [self._dense(states, f"{name}.attention.self.{part}") for part in ("query", "key", "value")]
        attended = self._op("MultiHeadAttention", *parts, domain=RUNTIME, num_heads=self._config.num_attention_heads)
        attended = self._dense(attended, f"{name}.attention.output.dense")
        states = self._normalise(attended, states, f"{name}.attention.output.LayerNorm")
        wide = self._op("Gelu", self._dense(states, f"{name}.intermediate.dense"), domain=RUNTIME)
        return self._normalise(self._dense(wide, f"{name}.output.dense"), states, f"{name}.output.LayerNorm")

    def _dense(self, states: str, name: str) -> str:
        weights, scales = _quantise(self._weight(f"{name}.weight"), WEIGHT_LEVELS)
        bias, zero_point = self._weight(f"{name}.bias"), ""
        return self._op("DynamicQuantizeMatMul", states, weights.T, scales, zero_point, bias, domain=RUNTIME)

    def _normalise(self, states: str, residual: str, name: str) -> str:
        gain, bias = self._weight(f"{name}.weight"), self._weight(f"{name}.bias")
        summed = self._op("Add", states, residual)
        return self._op("LayerNormalization", summed, gain, bias, epsilon=self._config.layer_norm_eps)

    def _weight(self, name: str) -> NDArray[np.float32]:
        return np.require(self._tensors.get_tensor(self._prefix + name), np.float32, "W")

    def _op(self, kind: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(kind, names, [output := f"n{len(self._nodes)}"], **attributes))
        return output

    def _constant(self, value: NDArray[Any]) -> str:
        self._constants.append(numpy_helper.from_array(value, name := f"c{len(self._constants)}"))
        return name
