"""train.py DATA WORK: trains the name tagger, and reports its F1 on the held-out tenth of each corpus."""

import sys
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from corpus import Example, write_examples
from mixture import Mixture
from torch import Tensor, nn

from rienda.privacy.names import features
from rienda.privacy.names.features import STEPS, Alphabet, Array, Tokens, korean_facts
from rienda.privacy.names.network import DILATIONS

FOLDER = files("rienda.privacy.names")
PASSES, BATCH_CHARS, RATE = 16, 6000, 3e-3
EMBEDDING, WIDTH = 48, 96
LEAST_SEEN = 4  # a rarer feature gets no embedding
GAP = " \0" * max(DILATIONS) + " "  # between a batch's examples: tokens that are kept at zero
THRESHOLDS = (0.3, 0.4, 0.5, 0.6)

with (FOLDER / "lexicon.npz").open("rb") as file:
    LEXICON = dict(np.load(file))
ALPHABET = Alphabet(LEXICON)
GAP_KEY = ALPHABET.read("\0").keys[0, 0]
random = np.random.default_rng(0)


def rows_of(keys: Array, known: Array) -> Array:
    """Where each key is among the sorted `known` ones, counted from 1; 0 if it isn't."""
    places = known.searchsorted(keys)
    return (places + 1) * (known.take(places, mode="clip") == keys)


def batches(examples: list[Example]) -> Iterator[tuple[Tokens, Array]]:
    """Tokens, and their labels: 0 outside a name, 1 at its beginning, 2 further in, -1 in a gap."""
    text, names = "", []
    for number, example in enumerate(examples, 1):
        names += [(start + len(text), end + len(text)) for start, end in example.names]
        text += example.text + (GAP if random.random() < 0.75 else "\n")
        if number == len(examples) or len(text) + len(examples[number].text) > BATCH_CHARS:
            tokens = ALPHABET.read(text[: features.MAX_CHARS])
            labels = -(tokens.keys[0] == GAP_KEY).astype(np.int64)
            for start, end in names:
                first, last = tokens.ends.searchsorted(start, "right"), tokens.starts.searchsorted(end)
                labels[first:last] = 2
                labels[first : first + 1] = 1
            yield tokens, labels
            text, names = "", []


class Model(nn.Module):
    def __init__(self, keys: Array) -> None:
        super().__init__()
        self.keys = keys
        self.embeddings = nn.EmbeddingBag(len(keys) + 1, EMBEDDING, mode="sum", sparse=True, padding_idx=0)
        nn.init.normal_(self.embeddings.weight[1:], std=0.03)
        self.entry = nn.Linear(EMBEDDING + LEXICON["latin"].shape[1] + 8 * features.KOREAN_FACTS, WIDTH)
        self.layers = nn.ModuleList(nn.Linear(3 * WIDTH, WIDTH) for _ in DILATIONS)
        self.exit = nn.Linear(WIDTH, 3)
        self.gate = nn.Linear(WIDTH, 1)  # could this token be part of a name, whatever is round it?

    def forget(self, values: Array, share: float, shape: tuple[int, ...] | None = None) -> Array:
        """In training, some of what is known is hidden, since new text has words that no list has."""
        return values * (random.random(shape or values.shape, np.float32) >= share) if self.training else values

    def drop(self, values: Tensor, share: float) -> Tensor:
        kept = self.forget(np.float32(1 / (1 - share)), share, values.shape)
        return values * torch.from_numpy(kept) if self.training else values

    def forward(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        count = len(tokens.starts)
        rows = rows_of(tokens.keys, self.keys)
        rows[:5] = self.forget(rows[:5], 0.2)
        latin = LEXICON["latin"][self.forget(rows_of(tokens.keys[0], LEXICON["latin_keys"]), 0.03)]
        latin[:, :2] = self.forget(latin[:, :2], 0.2, (count, 1))
        korean = np.zeros((count, 8 * features.KOREAN_FACTS), np.int8)
        if tokens.korean is not None:
            korean = korean_facts(LEXICON["korean"][self.forget(rows_of(tokens.korean, LEXICON["korean_keys"]), 0.08)])
        known = torch.from_numpy(np.hstack([latin, korean]).astype(np.float32) / STEPS)
        real = torch.from_numpy(tokens.keys[0] != GAP_KEY)[:, None]

        embedded = self.drop(self.embeddings(torch.from_numpy(rows.T.copy())), 0.25)
        state = self.entry(torch.cat([embedded, known], 1)).relu() * real
        gate = self.gate(state)[:, 0]
        for step, layer in zip(DILATIONS, self.layers, strict=True):
            padded = nn.functional.pad(self.drop(state, 0.15), (0, 0, step, step))
            state = state + layer(torch.cat([padded[at : at + count] for at in (0, step, 2 * step)], 1)).relu() * real
        return self.exit(state), gate

    @torch.no_grad()
    def save(self) -> None:
        embeddings = self.embeddings.weight.numpy().copy()
        embeddings[0] = 0
        unit = np.abs(embeddings).max() / 127
        entry = self.entry.weight.numpy().T
        np.savez_compressed(
            str(FOLDER / "network.npz"),
            keys=self.keys,
            embeddings=np.round(embeddings / unit).astype(np.int8),
            entry=np.ascontiguousarray(np.vstack([entry[:EMBEDDING] * unit, entry[EMBEDDING:] / STEPS])),
            layers=np.ascontiguousarray([layer.weight.numpy().T for layer in self.layers]),
            biases=np.array([layer.bias.numpy() for layer in (self.entry, *self.layers)]),
            exit=np.ascontiguousarray(self.exit.weight.numpy().T),
            exit_bias=self.exit.bias.numpy(),
            gate=self.gate.weight.numpy().T,
            gate_bias=self.gate.bias.numpy(),
        )


def common_keys(mixture: Mixture) -> Array:
    everything = [example for examples in mixture.taught.values() for example in examples]
    keys, counts = np.unique(np.hstack([tokens.keys for tokens, _ in batches(everything)]), return_counts=True)
    return keys[counts >= LEAST_SEEN]


@torch.no_grad()
def report(model: Model, held_out: dict[str, list[Example]]) -> None:
    """F1 by overlap, at each threshold."""

    def touched(runs: Array, other: Array) -> list[bool]:
        edges = np.flatnonzero(np.diff(runs, prepend=False, append=False))
        return [other[start:end].any() for start, end in edges.reshape(-1, 2)]

    model.eval()
    for name, examples in held_out.items():
        pairs = [(1 - model(tokens)[0].softmax(1)[:, 0].numpy(), labels) for tokens, labels in batches(examples)]
        chances, labels = (np.hstack(each) for each in zip(*pairs, strict=True))
        figures = []
        for threshold in THRESHOLDS:
            found, true = (chances > threshold) & (labels >= 0), labels > 0
            right, recalled = touched(found, true), touched(true, found)
            precision, recall = np.mean(right or [0]), np.mean(recalled or [0])
            figures.append(
                f"{200 * precision * recall / (precision + recall or 1):5.1f} ({right.count(False):3} false)"
            )
        print(f"{name:14}", *figures, flush=True)


def train(mixture: Mixture) -> Model:
    torch.manual_seed(0)
    model = Model(common_keys(mixture))
    dense = [values for name, values in model.named_parameters() if not name.startswith("embeddings")]
    optimizers = (
        torch.optim.AdamW(dense, weight_decay=0.05, fused=True),
        torch.optim.SparseAdam([model.embeddings.weight]),
    )
    for number in range(PASSES):
        model.train()
        work, total = list(batches(mixture.one_pass())), 0.0
        for step, (tokens, labels) in enumerate(work):
            progress = (number + step / len(work)) / PASSES
            (scores, gate), wanted = model(tokens), torch.from_numpy(labels)
            loss = nn.functional.cross_entropy(scores, wanted, ignore_index=-1)
            loss += 0.3 * nn.functional.binary_cross_entropy_with_logits(gate, (wanted > 0).float())
            loss.backward()
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = RATE * min(progress * 50 + 0.01, 1 - progress)
                optimizer.step()
                optimizer.zero_grad()
            total += loss.item()
        print(f"pass {number + 1}: loss {total / len(work):.4f} over {len(work)} batches", flush=True)
    return model


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    data, work = map(Path, sys.argv[1:])
    mixture = Mixture(data, work)
    (work / "held_out").mkdir(exist_ok=True)
    for name, examples in mixture.held_out.items():
        write_examples(work / f"held_out/{name}.jsonl.gz", examples)
    model = train(mixture)
    model.save()
    report(model, mixture.held_out)
