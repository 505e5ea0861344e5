"""What must hold for any bytes. Each target takes a fuzzer's input."""

import asyncio
import json
import logging
import re
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from unittest.mock import patch

import msgspec

from rienda.assembly import open_engine
from rienda.core.call import Caller
from rienda.core.outlet import Collector
from rienda.core.placeholder import PLACEHOLDER
from rienda.policy import Policy
from rienda.policy.schema import Settings
from rienda.privacy.restorer import Restorer, Shapes
from rienda.privacy.values import Value, escaped
from rienda.providers.http import Client
from rienda.wire import CHAT, MESSAGES, RESPONSES, sse
from tests.fuzz.shapes import ANSWERS, HOLE, REQUESTS, STREAMS, Choices, spelled
from tests.simulation.provider import PRICE, Response
from tests.simulation.seeds import IN_MEMORY

SSE_PARTS = [
    b"data: ",
    b"data:",
    b"data",
    b"event: e",
    b": c",
    b"\n",
    b"\n",
    b"\n\n",
    b"\r",
    b"\r\n",
    b" ",
    b"x",
    b"\xff",
]
SSE_PARTS += [b"\xef\xbb\xbf"]
CODE, NAME = "7f3a9c01d2e4", 'Ana "A\\" O\'Neil'
TEXT_PARTS = [f"PERSON_{CODE}", f"person\\_{CODE.upper()}", "PERSON_000000000000", "PERSON", "SALES_", "_", CODE, "7f3"]
TEXT_PARTS += ["P", "\\", '"', "{", "[", ":", " ", "\n", "에게", "\u017f"]


def _by_the_standard(stream):
    """The data of each event, as the HTML standard's "Interpreting an event stream" has it."""
    events, data = [], []
    for line in re.split(rb"\r\n|\n|\r", stream.removeprefix(b"\xef\xbb\xbf"))[:-1]:
        name, _, value = line.partition(b":")
        if not line:
            events.append(b"\n".join(data))
            data = []
        elif name == b"data":
            data.append(value.removeprefix(b" "))
    return [event for event in events if event]


def events(data):
    """However the network cuts a stream, its events are the standard's."""
    choices = Choices(data)
    stream = b"".join(choices.pick(SSE_PARTS) for _ in range(choices.below(24)))
    splitter, stream = sse.Splitter(), choices.damaged(stream)
    found = [data for piece in choices.cut(stream) for data in sse.data_in(splitter.feed(piece))]
    assert [event for event in found if event] == _by_the_standard(stream), stream


_restorer = Restorer(
    Shapes(["PERSON", "SALES_PERSON"]), {CODE: Value("PERSON", f"PERSON_{CODE}", "", NAME, escaped(NAME))}, True
)


def restoring(data):
    """Cuts change nothing, no known placeholder is left, other text is untouched, and JSON stays JSON."""
    choices = Choices(data)
    text = "".join(choices.pick(TEXT_PARTS) for _ in range(choices.below(16)))
    text = choices.damaged(text.encode()).decode(errors="replace")
    flow, whole = _restorer.flow(), _restorer.text(text)
    assert "".join(flow.feed(piece) for piece in choices.cut(text)) + flow.end() == whole, text
    assert f"PERSON_{CODE}" not in whole, text
    assert whole == text or CODE in text.lower(), text
    arguments = json.dumps({"to": [text]}, ensure_ascii=bool(choices.below(2)))
    assert json.loads(_restorer.arguments(arguments)) == {"to": [whole]}, text


class Calls(logging.Handler):
    """Odd requests and odd answers, through the whole engine. Either may be refused; neither may be our fault."""

    def __init__(self):
        super().__init__()
        self._answer, self._faults, self.services = None, [], None

    def emit(self, record):
        if record.exc_info:
            self._faults.append(record.exc_info[1])

    @asynccontextmanager
    async def open(self, folder):
        settings = {
            "data_dir": folder,
            "providers": {"main": {"base_url": "http://provider.invalid/v1"}},
            "models": {"m": {"price": PRICE}},
            "task_budget": {"max_tool_calls": 1},  # so answers are edited
            "key_budget": {"daily_cost": None},
            "pii": {"entities": {"PERSON": False}},
            "outage": {"max_attempts": 1},
        }
        policy = Policy(**msgspec.structs.asdict(msgspec.convert(settings, Settings)))
        with (
            patch.object(Client, "post", self._post),
            patch.multiple(logging.getLogger("rienda"), handlers=[self], propagate=False),
            patch("rienda.guards.fallback.health.Health.failed", lambda *_: False),  # or the breaker would answer
        ):
            async with open_engine(policy) as self.services:
                yield

    async def _post(self, address, headers, data):
        choices, answer, stream = self._answer
        placeholder = PLACEHOLDER.search(data.decode(errors="replace"))
        pieces = choices.cut(answer.replace(HOLE.encode(), placeholder[0].encode() if placeholder else b"nobody"))
        return Response(200, [(0, piece, 0) for piece in pieces], stream)

    async def call(self, wire, data):
        choices, sink = Choices(data), Collector()
        stream, odd_request = bool(choices.below(2)), choices.below(3) == 1
        request = REQUESTS[wire.name] | {"model": "m", "stream": stream}
        answer = (STREAMS if stream else ANSWERS)[wire.name]
        body = choices.damaged(spelled(choices.altered(request))) if odd_request else spelled(request)
        answer = answer if odd_request else choices.altered(answer)
        if stream:
            answer = b"".join(b"data: %b\n\n" % spelled(event) for event in answer) + b"data: [DONE]\n\n" * (
                wire is CHAT
            )
        answer = answer if stream else spelled(answer)
        self._answer, self._faults = (choices, answer if odd_request else choices.damaged(answer), stream), []
        await self.services.engine.handle(wire, body.replace(HOLE.encode(), b"me"), Caller(), sink)
        if self._faults:
            self._faults[0].add_note(
                f"{'Request' if odd_request else 'Answer'}: {body if odd_request else self._answer[1]}"
            )
            raise self._faults[0]
        assert sink.status != 500, body
        assert not await self.services.database.read_ledger("select id from holds"), "money is still held"
        return sink


@contextmanager
def opened():
    """The targets, by name."""
    calls, stack = Calls(), AsyncExitStack()
    with TemporaryDirectory(dir=IN_MEMORY) as folder, asyncio.Runner() as runner:
        run = runner.get_loop().run_until_complete
        run(stack.enter_async_context(calls.open(folder)))
        try:
            protocols = {
                wire.name: partial(lambda wire, data: run(calls.call(wire, data)), wire)
                for wire in (CHAT, RESPONSES, MESSAGES)
            }
            yield {"sse": events, "restoring": restoring, **protocols}
        finally:
            run(stack.aclose())
