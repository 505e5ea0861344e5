"""A small convolutional network that says, for each token, whether it begins or continues a person's name."""

from collections.abc import Mapping

import numpy as np

from rienda.privacy.names.features import HANGUL, LETTER, SHAPES, Array, Table, Tokens, is_capitalised, korean_facts

DILATIONS = (1, 2, 4, 1)
# The layers run only round tokens that are at least this likely to be in a name by themselves.
DOUBT, DOUBT_WITHOUT_CAPITAL = 0.05, 0.15
NEIGHBOURS, CONTEXT = 3, 7  # how many tokens on each side of those are labelled too, and how many are read

# BLAS gives a product of more rows to several threads, which then spin and cost more than they save.
_BLOCK = 8


def _product(rows: Array, weights: Array) -> Array:
    product: Array = rows.reshape(-1, _BLOCK, rows.shape[1]) @ weights
    return product.reshape(len(rows), weights.shape[1])


def _limits_by_shape() -> Array:
    shapes = np.arange(SHAPES)
    kinds = shapes % 8
    doubt = np.where(is_capitalised(shapes) | (kinds == HANGUL), DOUBT, DOUBT_WITHOUT_CAPITAL)
    return np.where(np.isin(kinds, (LETTER, HANGUL)), np.log(doubt / (1 - doubt)), np.inf)


class Network:
    def __init__(self, lexicon: Mapping[str, Array], weights: Mapping[str, Array]) -> None:
        self.words = Table(lexicon["latin_keys"], lexicon["latin"])
        self._korean = Table(lexicon["korean_keys"], lexicon["korean"])
        self._embeddings = Table(weights["keys"], weights["embeddings"])
        self._entry, self._layers, self._exit = weights["entry"], weights["layers"], weights["exit"]
        self._biases, self._exit_bias = weights["biases"], weights["exit_bias"]
        self._gate, self._gate_limits = weights["gate"], _limits_by_shape() - weights["gate_bias"]

    def doubtful(self, tokens: Tokens) -> Array:
        """Which tokens could be part of a name."""
        return self._passes_gate(tokens, self._alone(tokens))

    def chances(self, tokens: Tokens) -> tuple[Array, Array]:
        """The places of the tokens that may be in a name, and for each [outside one, at its beginning, further in]."""
        state = self._alone(tokens)
        doubtful = self._passes_gate(tokens, state)
        if not doubtful.any():
            return np.zeros(0, np.intp), np.zeros((0, 3), np.float32)
        read = np.flatnonzero(_near(doubtful, CONTEXT))
        judged = _near(doubtful, NEIGHBOURS)[read]
        odds = np.exp(self._in_context(state[read])[judged].clip(-40, 40))
        return read[judged], odds / odds.sum(axis=1, keepdims=True)

    def _passes_gate(self, tokens: Tokens, alone: Array) -> Array:
        passes: Array = _product(alone, self._gate)[: len(tokens.kinds), 0] > self._gate_limits.take(tokens.keys[5])
        return passes

    def _alone(self, tokens: Tokens) -> Array:
        """What each token is, without its neighbours."""
        count = len(tokens.starts)
        known = [
            self._embeddings.look_up(tokens.keys).sum(axis=0, dtype=np.int16),
            self.words.look_up(tokens.keys[0]),
        ]
        if tokens.korean is not None:
            known.append(korean_facts(self._korean.look_up(tokens.korean)))
        inputs = np.zeros((count + -count % _BLOCK, sum(each.shape[1] for each in known)), np.float32)
        np.concatenate(known, axis=1, out=inputs[:count])
        state = _product(inputs, self._entry[: inputs.shape[1]])
        state += self._biases[0]
        np.maximum(state, 0, out=state)
        return state

    def _in_context(self, alone: Array) -> Array:
        count, margin = len(alone), max(DILATIONS)
        rows = count + -count % _BLOCK
        padded = np.zeros((rows + 2 * margin, alone.shape[1]), np.float32)
        state = padded[margin : margin + count]
        state[:] = alone
        for step, weights, bias in zip(DILATIONS, self._layers, self._biases[1:], strict=True):
            around = [padded[margin + shift : margin + shift + rows] for shift in (-step, 0, step)]
            change = _product(np.concatenate(around, axis=1), weights)[:count]
            change += bias
            state += np.maximum(change, 0, out=change)
        scores: Array = _product(padded[margin:-margin], self._exit)[:count] + self._exit_bias
        return scores


def _near(marked: Array, reach: int) -> Array:
    return np.convolve(marked, np.ones(2 * reach + 1, bool))[reach:-reach]
