"""label.py DATA WORK: has a transformer that is too large to ship label English text, for the tagger to learn from."""

import random
import re
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import torch
from corpus import Example, read_rows, write_examples
from transformers import AutoModelForTokenClassification, AutoTokenizer

TEACHER = "dslim/distilbert-NER"
BATCH = 32
SURE = 0.85  # a sentence with a word that the teacher is less sure of is left out


def sentences(texts: list[str], count: int) -> list[str]:
    found = {each.strip() for text in texts for each in re.split(r"(?<=[a-z]{3}[.?!])\s+|\n", text)}
    kept = sorted(each for each in found if 25 < len(each) < 260)
    return random.Random(0).sample(kept, min(count, len(kept)))


def unlabelled(data: Path) -> list[str]:
    trivia = [
        message["content"] or "" for run in read_rows(data / "runs/react_qa.jsonl.gz") for message in run["messages"]
    ]
    return [
        *sentences([row["prompt"] for row in read_rows(data / "routing/gsm8k.jsonl.gz")], 2000),
        *sentences([row["prompt"] for row in read_rows(data / "routing/mmlu.jsonl.gz")], 3500),
        *sentences([row["text"] for row in read_rows(data / "knowledge/passages_en.jsonl.gz")], 1000),
        *sentences([row["a"] for row in read_rows(data / "cache/train/pawsx_en.jsonl.gz")], 1500),
        *sentences(trivia, 3000),
    ]


@torch.inference_mode()
def label(texts: list[str]) -> Iterator[Example]:
    tokenizer = AutoTokenizer.from_pretrained(TEACHER)
    model = AutoModelForTokenClassification.from_pretrained(TEACHER, dtype=torch.bfloat16).eval()
    person = [model.config.label2id[name] for name in ("B-PER", "I-PER")]
    texts = sorted(texts, key=lambda text: len(tokenizer.tokenize(text)))
    for first in range(0, len(texts), BATCH):
        batch = tokenizer(texts[first : first + BATCH], padding=True, return_tensors="pt")
        logits = model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits
        for row, chances in enumerate(logits.float().softmax(-1)[..., person].sum(-1).tolist()):
            words = sorted({word for word in batch.word_ids(row) if word is not None})
            chance = {word: chances[batch.word_to_tokens(row, word).start] for word in words}
            if all(max(each, 1 - each) > SURE for each in chance.values()):
                named = {word for word in words if chance[word] > 0.5}
                runs = [list(run) for is_name, run in groupby(words, named.__contains__) if is_name]
                names = [
                    (batch.word_to_chars(row, run[0]).start, batch.word_to_chars(row, run[-1]).end) for run in runs
                ]
                yield Example(texts[first + row], names)


if __name__ == "__main__":
    data, work = map(Path, sys.argv[1:])
    write_examples(work / "en_taught.jsonl.gz", list(label(unlabelled(data))))
