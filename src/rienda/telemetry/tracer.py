"""Makes each run a trace. Ids are derived from the run's, so every process agrees on them."""

import asyncio
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2s

from rienda.core.memo import Memo
from rienda.core.receipt import Receipt
from rienda.core.run import IDLE_AFTER_S, Run, run_key
from rienda.services import Services
from rienda.store.contents import Content
from rienda.store.traces import Place, Traces
from rienda.telemetry import attributes
from rienda.telemetry.destinations import LANGFUSE_PATH, Destination, sampler
from rienda.telemetry.exporter import Exporter, Spans
from rienda.telemetry.steps import Step
from rienda.telemetry.tally import failed

QUIET_S = 2  # after which a run that awaits nothing is taken to have ended
NAMED_QUIET_S = 5
MAX_OPEN_RUNS = 20_000
ENDED_AT_ONCE = 50
SUMMARY_CHARACTERS = 1000

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")


@dataclass(slots=True)
class _Open:
    """A run whose own span is still to be sent."""

    place: Place
    due: float = 0
    task: str = ""
    outcome: str = ""


def _due(run: Run, now: float) -> float:
    if run.in_flight:
        return now + QUIET_S
    if run.stop:
        return run.updated + QUIET_S
    return run.updated + (IDLE_AFTER_S if run.proposals else NAMED_QUIET_S if run.named else QUIET_S)


class Tracer:
    def __init__(self, services: Services, destinations: Sequence[Destination], dropped: Counter[str]) -> None:
        self._services, self._traces, self._sampler = services, Traces(services.database), sampler()
        self._exporters = [Exporter(each, dropped) for each in destinations]
        self._for_langfuse = any(LANGFUSE_PATH in each.url for each in destinations)
        self._salt = services.secret.derive("traces")
        self._open: dict[str, _Open] = {}
        self._users: Memo[str, str] = Memo(10_000)
        self._looked_at = 0.0

    def _id(self, name: str, size: int = 8) -> bytes:
        return blake2s(name.encode(), key=self._salt, digest_size=size).digest()

    async def trace(self, steps: Sequence[Step], contents: Mapping[str, Content]) -> None:
        now, begun = self._services.now(), dict[str, Place]()
        for step in steps:
            caller = self._callers_place(step.traceparent)
            entry = await self._enter(step.run, caller, begun, now)
            if content := contents.get(step.receipts[-1].id):
                asked = next((said.text for said in reversed(content.prompt) if said.role == "user"), "")
                entry.task = entry.task or asked[:SUMMARY_CHARACTERS]
                entry.outcome = attributes.plain(content.answer)[:SUMMARY_CHARACTERS] or entry.outcome
            await self._trace_step(step, entry.place._replace(parent=self._id(step.run.key)), caller, contents)
        if begun:
            await self._traces.begin(begun, now)
        if abs(now - self._looked_at) >= QUIET_S / 4:
            self._looked_at, spare = now, len(self._open) - MAX_OPEN_RUNS
            await self._end(list(self._open)[: max(spare, 0)], at_once=True)
            await self._end([key for key, entry in self._open.items() if entry.due <= now], at_once=False)

    def _callers_place(self, traceparent: str) -> Place | None:
        if not (found := _TRACEPARENT.fullmatch(traceparent.strip())):
            return None
        trace = bytes.fromhex(found[1])
        return Place(trace, bytes.fromhex(found[2]), self._sampler.takes(trace, bool(int(found[3], 16) & 1)))

    async def _enter(self, run: Run, caller: Place | None, begun: dict[str, Place], now: float) -> _Open:
        """Opens the run and its ancestors. A new one hangs under its parent, else under the caller's span."""
        above = None
        if run.parent and (parent := await self._services.ledger.run(run_key(run.owner, run.parent))):
            above = (await self._enter(parent, caller, begun, now)).place._replace(parent=self._id(parent.key))
        if not (entry := self._open.get(run.key)):
            if not (place := await self._traces.place(run.key)):
                trace = self._id(run.key, 16)
                place = begun[run.key] = above or caller or Place(trace, b"", self._sampler.takes(trace, None))
            entry = self._open[run.key] = _Open(place)
        entry.due = _due(run, now)
        return entry

    async def _trace_step(self, step: Step, home: Place, caller: Place | None, contents: Mapping[str, Content]) -> None:
        run, last, spans = step.run, step.receipts[-1], Spans()
        common = attributes.of_any(run, await self._user(last.user), last.department)
        for receipt in step.receipts:
            place = caller if caller and receipt is last else home
            if not place.sampled:
                continue
            name, own = attributes.of_attempt(receipt, step, contents.get(receipt.id))
            span_id, end = self._id(receipt.id), receipt.at + receipt.duration_ms / 1000
            own = self._complete(own | common, run, receipt)
            link = home if place.trace != home.trace else None
            error = (receipt.error or receipt.status) if failed(receipt) else ""
            spans.add(place, span_id, name, receipt.at, end, own, error, link, remote=receipt.kind == "model")
            for guard, decided in attributes.decisions(receipt, run):
                inside, own = place._replace(parent=span_id), self._complete(decided | common, run)
                spans.add(inside, self._id(f"{receipt.id} {guard}"), f"guard {guard}", receipt.at, receipt.at, own)
        self._send(spans)

    async def _end(self, keys: list[str], at_once: bool) -> None:
        for start in range(0, len(keys), ENDED_AT_ONCE):
            now, ended, spans = self._services.now(), [], Spans()
            for key in keys[start : start + ENDED_AT_ONCE]:
                run = await self._services.ledger.run(key)  # other processes may have carried it on
                if run and not at_once and (due := _due(run, now)) > now:
                    self._open[key].due = due
                elif (entry := self._open.pop(key)).place.sampled and run:
                    ended.append((run, entry))
            ours = await self._traces.end([run.key for run, _ in ended])
            for run, entry in ended:
                if run.key in ours:
                    common = attributes.of_any(run, await self._user(run.user), run.department)
                    own = self._complete(attributes.of_run(run, entry.task, entry.outcome) | common, run)
                    name = f"invoke_agent {run.id if run.named else run.owner}".strip()
                    error = f"stopped: {run.stop.reason}" if run.stop else ""
                    spans.add(entry.place, self._id(run.key), name, run.started, run.updated, own, error)
            self._send(spans)

    def _complete(self, own: attributes.Attributes, run: Run, receipt: Receipt | None = None) -> attributes.Attributes:
        return own | attributes.for_langfuse(own, run, receipt) if self._for_langfuse else own

    async def _user(self, user: str) -> str:
        """An id that is itself personal data, such as an address, leaves as a pseudonym."""
        if not user:
            return ""
        return self._users.get(user) or self._users.put(
            user, user if await self._services.mask(user) == user else f"user_{self._id(f'user {user}').hex()}"
        )

    def _send(self, spans: Spans) -> None:
        if count := len(spans):
            encoded = spans.encode()
            for exporter in self._exporters:
                exporter.put(encoded, count)

    async def close(self) -> None:
        try:
            await self._end(list(self._open), at_once=True)
        finally:
            await asyncio.gather(*[exporter.close() for exporter in self._exporters])
