"""What a context limit saves on recorded runs, and what it does to prompt caching.

    python benchmarks/context.py RUNS.jsonl.gz [--max-tokens 32000] [--as-stored] [--tiktoken o200k_base]

A row is {messages}, as OpenAI chat messages. Each assistant message is one request, of the messages before it.
"""

import argparse
import asyncio
import gzip
import json
import tempfile
import time
from collections import Counter
from functools import lru_cache
from pathlib import Path

import msgspec

from rienda.core.call import Answer, Caller
from rienda.core.engine import Engine
from rienda.core.outlet import Collector
from rienda.guards import context
from rienda.guards.context.tokens import MESSAGE_TOKENS, message_tokens
from rienda.policy import load_policy
from rienda.services import Services
from rienda.wire import CHAT

CACHED_PRICE = 0.1


def read_runs(path, as_stored):
    """A message that was shortened for storage gets its `orig_chars` back, by repeating what is left of it."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        for line in lines:
            messages = json.loads(line)["messages"]
            for message in messages:
                if (length := message.pop("orig_chars", 0)) and not as_stored:
                    message["content"] = (message["content"] * (length // len(message["content"]) + 1))[:length]
            yield messages


def counter(encoding):
    """Tokens of one item: by a real tokenizer if one is named, else by Rienda's own estimate."""
    if not encoding:
        return lambda item: message_tokens(CHAT.message(item))
    import tiktoken

    encode = tiktoken.get_encoding(encoding).encode_ordinary

    def count(item):
        message = CHAT.message(item)
        calls = [call.name + call.arguments for call in message.calls]
        return MESSAGE_TOKENS + len(encode("".join([message.text, *calls, *(each.text for each in message.results)])))

    return count


class Meter:
    """Stands round the guard, to time it, and behind it, to see what it sends."""

    def __init__(self):
        self.seconds, self.sent = 0, []

    async def around(self, call, proceed):
        self.seconds -= time.process_time()
        return await proceed(call)

    async def send(self, call):
        self.seconds += time.process_time()
        self.sent = [bytes(item) for item in call.request.items]
        return Answer()


def priced(items, earlier, tokens):
    """Input tokens at full price, with those of the messages that repeat the last request's start discounted."""
    same = next((n for n, (a, b) in enumerate(zip(items, earlier, strict=False)) if a != b), len(earlier))
    return CACHED_PRICE * sum(map(tokens, items[:same])) + sum(map(tokens, items[same:]))


async def replay(services, messages, tokens):
    meter, totals, largest, whole_before, sent_before = Meter(), Counter(runs=1), 0, [], []
    engine = Engine([meter.around, context.guard(services)], meter.send, services.run_ref, services.secret)
    items = [msgspec.json.encode(message) for message in messages]
    for end in (n for n, message in enumerate(messages) if n and message["role"] == "assistant"):
        whole = items[:end]
        await engine.handle(CHAT, b'{"model":"m","messages":[%b]}' % b",".join(whole), Caller(), Collector())
        sent, size = meter.sent, sum(map(tokens, meter.sent))
        steady = bool(sent_before) and sent[: len(sent_before)] == sent_before
        totals.update(requests=1, later=bool(sent_before), steady=steady, whole=sum(map(tokens, whole)), sent=size)
        totals.update(whole_cost=priced(whole, whole_before, tokens), sent_cost=priced(sent, sent_before, tokens))
        totals.update(cut=sent != whole, cut_steady=steady and sent != whole)
        totals.update(over=size > services.policy.context.max_tokens)
        whole_before, sent_before, largest = whole, sent, max(largest, size)
    totals["seconds"] = meter.seconds
    return totals, largest


def report(title, totals):
    saved = totals["whole"] - totals["sent"]
    print(f"{title}: {totals['runs']} runs, {totals['requests']:,} requests")
    print(f"  input tokens saved       {saved:,} of {totals['whole']:,} ({saved / totals['whole']:.1%})")
    print(f"  input cost saved, cached {1 - totals['sent_cost'] / totals['whole_cost']:.1%}")
    print(f"  prefix unchanged         {totals['steady'] / totals['later']:.1%}")
    print(f"  CPU in the guard         {totals['seconds'] / totals['requests'] * 1e6:.0f} µs a request")


async def main(options):
    every, cut_runs, largest = Counter(), Counter(), 0
    tokens = lru_cache(5000)(counter(options.tiktoken))
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "rienda.yaml")
        config.write_text(json.dumps({"context": {"max_tokens": options.max_tokens}}))
        async with Services(load_policy(config)) as services:
            for messages in read_runs(options.runs, options.as_stored):
                totals, size = await replay(services, messages, tokens)
                every.update(totals)
                cut_runs.update(totals if totals["cut"] else {})
                largest = max(largest, size)
    report("All", every)
    if cut_runs:
        report("Those that reach the limit", cut_runs)
        print(f"Of {every['cut']:,} cut requests, {every['cut_steady'] / every['cut']:.1%} extend the one before.")
    print(f"{every['over']} requests are over the limit; the largest has {largest:,} tokens.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--max-tokens", type=int, default=32_000)
    parser.add_argument("--as-stored", action="store_true", help="don't restore shortened messages")
    parser.add_argument("--tiktoken", metavar="ENCODING", help="count with this tokenizer (pip install tiktoken)")
    asyncio.run(main(parser.parse_args()))
