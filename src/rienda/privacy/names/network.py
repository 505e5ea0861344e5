"""A small convolutional network that says, for each token, whether it begins or continues a person's name."""

from collections.abc import Mapping

import numpy as np

from rienda.privacy.names.features import Array, Tokens, korean_facts, rows_of

DILATIONS = (1, 2, 4, 1)
REACH = sum(DILATIONS)  # how many tokens on each side bear on a token's label

# BLAS gives a product of more rows to several threads, which then spin and cost more than they save.
_BLOCK = 8


def _product(rows: Array, weights: Array) -> Array:
    product: Array = rows.reshape(-1, _BLOCK, rows.shape[1]) @ weights
    return product.reshape(len(rows), -1)


class Network:
    def __init__(self, lexicon: Mapping[str, Array], weights: Mapping[str, Array]) -> None:
        self._latin_keys, self._latin = lexicon["latin_keys"], lexicon["latin"]
        self._korean_keys, self._korean = lexicon["korean_keys"], lexicon["korean"]
        self._keys, self._embeddings = weights["keys"], weights["embeddings"]
        self._entry, self._layers, self._exit = weights["entry"], weights["layers"], weights["exit"]
        self._biases, self._exit_bias = weights["biases"], weights["exit_bias"]

    def chances(self, tokens: Tokens) -> Array:
        """[tokens, 3]: outside a name, at its beginning, further in."""
        count = len(tokens.starts)
        known = [
            self._embeddings.take(rows_of(tokens.keys, self._keys), axis=0).sum(axis=0, dtype=np.int16),
            self._latin.take(rows_of(tokens.keys[0], self._latin_keys), axis=0),
        ]
        if tokens.korean is not None:
            known.append(korean_facts(self._korean.take(rows_of(tokens.korean, self._korean_keys), axis=0)))
        rows, width, margin = count + -count % _BLOCK, sum(each.shape[1] for each in known), max(DILATIONS)
        inputs = np.zeros((rows, width), np.float32)
        np.concatenate(known, axis=1, out=inputs[:count])

        padded = np.zeros((rows + 2 * margin, self._entry.shape[1]), np.float32)
        state = padded[margin : margin + count]
        np.maximum(_product(inputs, self._entry[:width])[:count] + self._biases[0], 0, out=state)
        for step, weights, bias in zip(DILATIONS, self._layers, self._biases[1:], strict=True):
            around = np.hstack([padded[margin + shift : margin + shift + rows] for shift in (-step, 0, step)])
            change = _product(around, weights)[:count]
            change += bias
            state += np.maximum(change, 0, out=change)
        odds = np.exp(np.clip(_product(padded[margin:-margin], self._exit)[:count] + self._exit_bias, -40, 40))
        chances: Array = odds / odds.sum(axis=1, keepdims=True)
        return chances
