"""A provider that fails in every way we know of, in place of the HTTP client. It keeps its own bill."""

import asyncio
from dataclasses import dataclass

from rienda.core.conversation import ToolCall
from rienda.core.money import Usage
from rienda.core.request import Answer
from rienda.providers.http import Broken, Unreachable
from rienda.testing.streams import in_pieces
from rienda.wire import WIRES, sse

PRICE = {"input": 2.5, "output": 10}
NANO_IN, NANO_OUT = 2500, 10_000
TOKENS_A_SECOND = 300  # the fastest unseen reasoning that docs/guarantees.md allows for
WRITES_ON = 1024  # tokens, after a hang-up
OWN_LIMITS = {"m": 10**6, "spare": 4000}  # the settings tell of the second only
FAULTS = ("unreachable", 429, 500, "silent", "cut", "garbled", "no_usage")


@dataclass
class Charge:
    call_id: str
    attempt: int
    nano: int = 0


class Response:
    """A piece is (seconds before it, its bytes or an error, tokens written by then)."""

    def __init__(self, status, pieces, stream=False):
        self.status, self._pieces, self.written = status, pieces, 0
        self.release = lambda: None
        self.headers = {b"content-type": b"text/event-stream" if stream else b"application/json"}

    @property
    def at_end(self):
        return not self._pieces

    async def feed(self, take):
        if data := await self.read():
            take(data)

    async def read(self):
        if not self._pieces:
            return b""
        seconds, data, written = self._pieces[0]
        await asyncio.sleep(seconds)
        del self._pieces[0]
        if isinstance(data, Exception):
            raise data
        self.written = written
        return data


class Provider:
    def __init__(self, chance, fault_rate):
        self.charges = []
        self._chance, self._fault_rate = chance, fault_rate
        self._bytes_a_token = chance.choice((1, 4))

    def post(self, charge, url, data):
        chance, request = self._chance, WIRES[url.path[3:]].parse(data)
        fault = chance.choice(FAULTS) if chance.random() < self._fault_rate else None
        self.charges.append(charge)
        if fault == "unreachable":
            raise Unreachable
        if isinstance(fault, int):
            return Response(fault, [(0.01, b'{"error": {"message": "no"}}', 0)])
        answer, unseen = self._answer(request, data)
        usage = answer.usage
        charge.nano = usage.input * NANO_IN + usage.output * NANO_OUT
        answer.usage = None if fault == "no_usage" else usage
        response = Response(200, self._pieces(request, answer, unseen, usage.output, fault), request.stream)

        def release():
            if response.written:  # it notices a broken connection, a little late
                charge.nano -= max(usage.output - response.written - WRITES_ON, 0) * NANO_OUT

        response.release = release
        return response

    def _answer(self, request, data):
        """Also gives the tokens of reasoning, which are billed and never shown."""
        chance = self._chance
        wanted = chance.choice((10, 10, 300, 3000))
        thought = 0 if chance.random() < 0.9 else 2500
        written = min(wanted + thought, request.max_output or OWN_LIMITS[request.model])
        thought = min(thought, written)
        calls = []
        if request.offers_tools and b'"none"' not in data and written > thought and wanted == 10:
            calls = [ToolCall(f"call_{chance.getrandbits(96):x}", "pay", f'{{"order":{chance.getrandbits(40)}}}')]
        text = "" if calls else chance.randbytes(written).hex()[: written - thought]
        finish = "length" if written < wanted + thought else "calls" if calls else "stop"
        usage = Usage(len(data) // self._bytes_a_token, written)
        return Answer(text, calls, finish, usage), thought

    def _pieces(self, request, answer, unseen, written, fault):
        chance, wire = self._chance, request.wire
        body = wire.render(request, answer)
        if request.stream:
            size = len(answer.text) // 4 + 20
            body = wire.frames([piece for event in sse.events_of(body) for piece in in_pieces(event, size)], True)
        ends = [*sorted(chance.sample(range(1, len(body)), 3 if request.stream else 1)), len(body)]
        pieces = []
        for start, end in zip([0, *ends], ends, strict=False):
            seconds = chance.choice((0, 0.003, 0.04)) + (0 if start else unseen / TOKENS_A_SECOND)
            shown = _shown(request, body[:end]) if request.stream else written
            pieces.append((seconds, body[start:end], unseen + shown))
        broken = {
            "silent": (1, Broken(), 0),
            "cut": (0, chance.choice((Broken(), b"")), 0),
            "garbled": (0, b'"\n\ndata: {{\n\n', 0),
        }
        if fault in broken:
            at = chance.randrange(len(pieces))
            seconds, data, _ = broken[fault]
            so_far = pieces[at - 1][2] if at else 0
            pieces[at:] = [(seconds + pieces[at][0], data, so_far), (0, b"", so_far)]
        return pieces


def _shown(request, stream):
    reader = request.wire.reader(request, True)
    reader.feed(stream)
    return len("".join(reader.produced))
